//! Opens a file beneath a folder, and nothing outside it or hidden in it.

use std::fs::File;
use std::io;
use std::path::{Component, Path};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

/// Whether a name begins with a dot. `.well-known` is meant for the public (RFC 8615).
pub(super) fn is_hidden(name: &[u8]) -> bool {
    name.starts_with(b".") && name != b".well-known"
}

/// Opens `relative` beneath `root`. Gives `None` if it does not exist, has a hidden name on its way,
/// or is a link to such a name or to the outside.
pub(super) fn open(root: &Path, relative: &Path) -> io::Result<Option<File>> {
    let outcome = match walk(root, relative) {
        // `O_NOFOLLOW` met a link. FreeBSD reports that as `EMLINK`.
        Err(error) if matches!(errno(&error), Some(Errno::LOOP | Errno::MLINK)) => {
            walk_resolved(root, relative)
        }
        outcome => outcome,
    };
    outcome.or_else(|error| match errno(&error) {
        Some(Errno::NOENT | Errno::NOTDIR | Errno::NAMETOOLONG) => Ok(None),
        // A cycle of links, and a socket.
        Some(Errno::LOOP | Errno::MLINK | Errno::NXIO | Errno::OPNOTSUPP) => Ok(None),
        _ => Err(error),
    })
}

fn errno(error: &io::Error) -> Option<Errno> {
    Errno::from_io_error(error)
}

fn walk_resolved(root: &Path, relative: &Path) -> io::Result<Option<File>> {
    let root = root.canonicalize()?;
    let target = match root.join(relative).canonicalize() {
        // The folder that is closed may lie outside, and a client must not learn that it exists.
        Err(error) if errno(&error) == Some(Errno::ACCESS) => return Ok(None),
        outcome => outcome?,
    };
    target.strip_prefix(&root).map_or(Ok(None), |relative| walk(&root, relative))
}

/// Opens one name at a time and follows no link, so a link that appears meanwhile can't lead out.
fn walk(root: &Path, relative: &Path) -> io::Result<Option<File>> {
    let is_visible = |component| match component {
        Component::Normal(name) => {
            let name = name.as_encoded_bytes();
            !is_hidden(name) && !name.contains(&0)
        }
        _ => false,
    };
    if !relative.components().all(is_visible) {
        return Ok(None);
    }
    // Without `NONBLOCK`, opening a named pipe would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    let mut opened = rustix::fs::open(root, flags, Mode::empty())?;
    for name in relative {
        opened = rustix::fs::openat(&opened, name, flags | OFlags::NOFOLLOW, Mode::empty())?;
    }
    Ok(Some(opened.into()))
}
