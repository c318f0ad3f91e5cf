//! One budget of memory for all the requests whose bodies are buffered, or have not all arrived.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;
use http::HeaderMap;

pub const BUDGET_BYTES: usize = 256 << 20;
/// A connection gets this much even when the budget is spent, so others cannot keep out a small request.
const CONNECTION_BYTES: usize = 16 << 10;

static USED: AtomicUsize = AtomicUsize::new(0);

/// The budget is spent.
#[derive(Debug)]
pub struct NoRoom;

/// What the requests on one connection hold. Clones agree.
#[derive(Clone, Default)]
pub struct Account(Arc<AtomicUsize>);

/// A part of the budget, which goes back when this is dropped.
pub struct Share {
    account: Account,
    bytes: usize,
}

impl Account {
    /// The share of a request that waits for its body, and takes `bytes` besides its head.
    pub fn share_for_waiting(&self, head: &HeaderMap, bytes: usize) -> Result<Share, NoRoom> {
        let head: usize = head.iter().map(|(name, it)| 64 + name.as_str().len() + it.len()).sum();
        // The number of connections bounds one request on each. HTTP/2 can have many more.
        let is_first = self.0.load(Relaxed) == 0;
        let mut share = Share { account: self.clone(), bytes: 0 };
        share.grow(if is_first { 1 } else { head + bytes }).map(|()| share)
    }

    /// `most` is the length that the body cannot pass.
    pub fn buffer(&self, most: usize) -> Buffer {
        Buffer { bytes: Vec::new(), most, share: Share { account: self.clone(), bytes: 0 } }
    }
}

impl Share {
    fn grow(&mut self, bytes: usize) -> Result<(), NoRoom> {
        self.bytes += bytes;
        let own = self.account.0.fetch_add(bytes, Relaxed) + bytes;
        let all = USED.fetch_add(bytes, Relaxed) + bytes;
        if all > BUDGET_BYTES && own > CONNECTION_BYTES { Err(NoRoom) } else { Ok(()) }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.account.0.fetch_sub(self.bytes, Relaxed);
        USED.fetch_sub(self.bytes, Relaxed);
    }
}

/// A body that pays for its memory as it arrives, since a declared length costs a client nothing.
pub struct Buffer {
    bytes: Vec<u8>,
    most: usize,
    share: Share,
}

impl Buffer {
    pub fn push(&mut self, more: &[u8]) -> Result<(), NoRoom> {
        let (length, paid) = (self.bytes.len(), self.share.bytes);
        if length + more.len() > paid {
            let capacity = (2 * paid).min(self.most).max(length + more.len());
            self.share.grow(capacity - paid)?;
            self.bytes.reserve_exact(capacity - length);
        }
        self.bytes.extend_from_slice(more);
        Ok(())
    }

    /// The share lasts as long as any clone of these.
    pub fn into_bytes(self) -> Bytes {
        Bytes::from_owner(self)
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
