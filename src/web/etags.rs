//! Gives each file an `ETag` that changes whenever its content does.
//!
//! The time of modification can't tell that: Nix and buildpacks give every file one fixed time. So
//! the tag is a hash of the content, which also makes it the same on every replica.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, UNIX_EPOCH};

use headers::ETag;
use sha2::{Digest, Sha256};

use crate::Result;

/// A longer file would keep its first request waiting, so its tag is made of its [`Version`].
const MAX_HASHED: u64 = 16 << 20;

/// The most tags that are remembered. They take a few megabytes.
const MAX_REMEMBERED: usize = 20_000;

/// A file system's clock can tick as slowly as this. A second write within one tick leaves the
/// [`Version`] as it was, so a younger file's tag is not remembered.
const SLOWEST_TICK: Duration = Duration::from_secs(2);

/// The tags of the files that have been hashed, by their devices and versions. All folders share
/// them, so a `Folder` that is made for one request need not hash its file again.
static REMEMBERED: LazyLock<Mutex<HashMap<(u64, Version), ETag>>> = LazyLock::new(Mutex::default);

/// One state of one file. The kernel sets the time of change at every write, and no tool can set
/// it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Version {
    inode: u64,
    length: u64,
    changed_seconds: i64,
    changed_nanos: i64,
}

pub(super) fn of(mut file: &File, metadata: &Metadata) -> Result<ETag> {
    let (inode, length) = (metadata.ino(), metadata.len());
    let (changed_seconds, changed_nanos) = (metadata.ctime(), metadata.ctime_nsec());
    // An image such as SquashFS reports the build's fixed time, in whole seconds, as the time
    // of change too. There only the content tells two builds apart.
    if length > MAX_HASHED && changed_nanos != 0 {
        let tag = format!("\"{inode:x}-{length:x}-{changed_seconds:x}-{changed_nanos:x}\"");
        return Ok(tag.parse()?);
    }
    let key = (metadata.dev(), Version { inode, length, changed_seconds, changed_nanos });
    if let Some(tag) = remembered().get(&key) {
        return Ok(tag.clone());
    }
    let changed = Duration::from_secs(changed_seconds.try_into().unwrap_or_default());
    let is_settled = UNIX_EPOCH.elapsed()?.saturating_sub(changed) > SLOWEST_TICK;

    let mut hasher = Sha256::new();
    io::copy(&mut file.take(length), &mut hasher)?;
    file.rewind()?;
    let tag: ETag = format!("\"{:.32x}\"", hasher.finalize()).parse()?;
    if is_settled {
        let mut tags = remembered();
        if tags.len() >= MAX_REMEMBERED {
            tags.clear();
        }
        tags.insert(key, tag.clone());
    }
    Ok(tag)
}

/// No other lock is taken, and no file is read, while this one is held.
fn remembered() -> MutexGuard<'static, HashMap<(u64, Version), ETag>> {
    REMEMBERED.lock().unwrap_or_else(PoisonError::into_inner)
}
