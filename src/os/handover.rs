//! What the two processes of a reload tell each other.
//!
//! 1. The old process starts the new one with its listeners and one end of a socket pair open, and
//!    describes them in a variable: the [`Offer`].
//! 2. When the new process is Ready, it says so, and names the listeners that it has adopted: [`Ready`].
//! 3. The old process answers with [`TAKE_OVER`] or [`GIVE_UP`].
//! 4. It sends its connections through the passages that came with step 2, and passes on any later
//!    request for a reload as [`RELOAD_AGAIN`].
//!
//! Until that answer the listeners belong to the old process, so a reload that fails changes nothing.
//! The two processes may be built on different versions of this crate: add to the format only what
//! an older one can ignore.

use std::os::fd::RawFd;

use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// The old process stops accepting.
pub(super) const TAKE_OVER: u8 = b'y';

/// The old process keeps its listeners, and ends the new one.
pub(super) const GIVE_UP: u8 = b'n';

/// The old process was asked for a reload after it had started the new one.
pub(super) const RELOAD_AGAIN: u8 = b'r';

/// A descriptor that was left open. Other programs inherit the variable too, and the inode shows
/// whether the number still means the same socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Descriptor {
    pub fd: RawFd,
    pub inode: u64,
}

/// Who is responsible for a listener when the last process of this program has stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Owner {
    /// A supervisor keeps it open for the next process.
    Supervisor,
    /// The server closes it, and removes its file if it has one.
    Server,
    /// The server closes it, but the program made it, and any file is the program's to remove.
    Program,
}

const OWNERS: [(Owner, &str); 3] =
    [(Owner::Supervisor, "supervisor"), (Owner::Server, "server"), (Owner::Program, "program")];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct OfferedListener {
    pub descriptor: Descriptor,
    pub owner: Owner,
    /// What the old process asked for when it got this listener. The new one gets it by asking for
    /// the same.
    pub purpose: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Offer {
    pub channel: Descriptor,
    pub listeners: Vec<OfferedListener>,
}

impl Offer {
    /// `channel=FD:INODE&listener=FD:INODE:OWNER:PURPOSE&…`, encoded as a form.
    pub fn encode(&self) -> String {
        let pair = |key: &str, value: String| {
            format!("{key}={}", utf8_percent_encode(&value, NON_ALPHANUMERIC)).replace("%20", "+")
        };
        let mut form = vec![pair("channel", format!("{}:{}", self.channel.fd, self.channel.inode))];
        for OfferedListener { descriptor, owner, purpose } in &self.listeners {
            let Descriptor { fd, inode } = descriptor;
            let owner =
                OWNERS.iter().find(|(known, _)| known == owner).map_or("", |(_, name)| name);
            form.push(pair("listener", format!("{fd}:{inode}:{owner}:{purpose}")));
        }
        form.join("&")
    }

    pub fn decode(text: &str) -> Option<Self> {
        let (mut channel, mut listeners) = (None, Vec::new());
        for (key, value) in text.replace('+', " ").split('&').filter_map(|it| it.split_once('=')) {
            let value = percent_decode_str(value).decode_utf8_lossy();
            let mut fields = value.splitn(4, ':');
            match key {
                "channel" => channel = Some(decode_descriptor(&mut fields)?),
                "listener" => {
                    let descriptor = decode_descriptor(&mut fields)?;
                    let (owner, purpose) = (fields.next()?, fields.next()?.into());
                    let &(owner, _) = OWNERS.iter().find(|(_, name)| *name == owner)?;
                    listeners.push(OfferedListener { descriptor, owner, purpose });
                }
                _ => {}
            }
        }
        Some(Self { channel: channel?, listeners })
    }
}

fn decode_descriptor<'a>(fields: &mut impl Iterator<Item = &'a str>) -> Option<Descriptor> {
    Some(Descriptor { fd: fields.next()?.parse().ok()?, inode: fields.next()?.parse().ok()? })
}

/// What the new process says when it is Ready.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Ready {
    /// The listeners that it has adopted, by their descriptors in the offer.
    pub adopted: Vec<RawFd>,
    /// The inodes of the listeners whose connections it takes. The sending end of a passage for each
    /// comes with the line, in this order.
    pub passages: Vec<u64>,
    /// Whether it understands [`RELOAD_AGAIN`].
    pub takes_requests: bool,
}

impl Ready {
    /// One line: `FD … passage=INODE … requests`. A reader skips the words that it does not know.
    pub fn encode(&self) -> String {
        let adopted = self.adopted.iter().map(|fd| format!("{fd} "));
        let passages = self.passages.iter().map(|inode| format!("passage={inode} "));
        let end = if self.takes_requests { "requests\n" } else { "\n" };
        adopted.chain(passages).chain([end.into()]).collect()
    }

    /// Gives `None` until `received` holds the whole line.
    pub fn decode(received: &[u8]) -> Option<Self> {
        let (line, _) = str::from_utf8(received).ok()?.split_once('\n')?;
        let words = || line.split_whitespace();
        Some(Self {
            adopted: words().filter_map(|fd| fd.parse().ok()).collect(),
            passages: words().filter_map(|it| it.strip_prefix("passage=")?.parse().ok()).collect(),
            takes_requests: words().any(|word| word == "requests"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_stays_readable_by_other_versions() {
        let offer = Offer {
            channel: Descriptor { fd: 9, inode: 70 },
            listeners: vec![OfferedListener {
                descriptor: Descriptor { fd: 4, inode: 71 },
                owner: Owner::Server,
                purpose: "0 app unix:/a&b".into(),
            }],
        };
        let text = "channel=9%3A70&listener=4%3A71%3Aserver%3A0+app+unix%3A%2Fa%26b";
        assert_eq!(offer.encode(), text);
        assert_eq!(Offer::decode(&format!("{text}&later=addition")), Some(offer));

        let ready = Ready { adopted: vec![4, 5], passages: vec![71], takes_requests: true };
        assert_eq!(ready.encode(), "4 5 passage=71 requests\n");
        assert_eq!(Ready::decode(b"4 5 passage=71 requests later=6\n"), Some(ready));
        let first_release = Ready { adopted: vec![4, 5], ..Ready::default() };
        assert_eq!(Ready::decode(b"4 5 \n"), Some(first_release));
        assert_eq!(Ready::decode(b"4 5"), None);
    }
}
