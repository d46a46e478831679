//! The recycled memory behind batches.

use std::mem;
use std::sync::{Arc, Mutex, Weak};

use bytes::{Buf, BytesMut};

/// Smaller buffers come cheaply from the allocator. Larger ones would fault in each page anew.
const LEAST_POOLED_BYTES: usize = 64 << 10;
const ALIGNMENT: usize = align_of::<u64>();

/// Bytes aligned for any element type. When dropped they may go back to the loader for reuse.
#[derive(Debug)]
pub struct Buffer {
    bytes: BytesMut,
    home: Weak<BufferPool>,
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl Buffer {
    /// Cuts off the first `length` bytes, for another thread to write. [`BufferPool::join`] undoes it.
    pub(crate) fn split_to(&mut self, length: usize) -> Self {
        self.home = Weak::new();
        Self { bytes: self.bytes.split_to(length), home: Weak::new() }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(pool) = self.home.upgrade()
            && let Ok(mut spare) = pool.spare.try_lock()
        {
            if spare.len() == pool.limit {
                spare.remove(0);
            }
            spare.push(mem::take(&mut self.bytes));
        }
    }
}

/// Spare buffers. Nobody waits for its lock, which after a fork may never be released.
#[derive(Debug)]
pub(crate) struct BufferPool {
    limit: usize,
    spare: Mutex<Vec<BytesMut>>,
}

impl BufferPool {
    /// Keeps up to `limit` buffers, at least 1.
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit: limit.max(1), spare: Mutex::default() })
    }

    /// The buffer may hold an earlier batch's bytes.
    pub fn take(self: &Arc<Self>, length: usize) -> Buffer {
        let spare = (length >= LEAST_POOLED_BYTES).then(|| {
            let mut spare = self.spare.try_lock().ok()?;
            let latest = spare.iter().rposition(|bytes| bytes.len() == length)?;
            Some(spare.remove(latest))
        });
        self.adopt(spare.flatten().unwrap_or_else(|| aligned_zeros(length)))
    }

    /// The parts end to end. Those that were split from one buffer are not copied.
    pub fn join(self: &Arc<Self>, parts: impl IntoIterator<Item = Buffer>) -> Buffer {
        let mut whole = BytesMut::new();
        for mut part in parts {
            part.home = Weak::new();
            whole.unsplit(mem::take(&mut part.bytes));
        }
        self.adopt(whole)
    }

    fn adopt(self: &Arc<Self>, bytes: BytesMut) -> Buffer {
        let is_pooled = bytes.len() >= LEAST_POOLED_BYTES && bytes.as_ptr().align_offset(ALIGNMENT) == 0;
        Buffer { bytes, home: if is_pooled { Arc::downgrade(self) } else { Weak::new() } }
    }
}

fn aligned_zeros(length: usize) -> BytesMut {
    let mut bytes = BytesMut::zeroed(length + ALIGNMENT);
    bytes.advance(bytes.as_ptr().align_offset(ALIGNMENT));
    bytes.truncate(length);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_join_in_place_and_the_whole_is_reused() {
        let pool = BufferPool::new(1);
        for third in [0, 1, LEAST_POOLED_BYTES] {
            let mut buffer = pool.take(3 * third);
            let start = buffer.as_ref().as_ptr();
            let mut parts = [(); 3].map(|()| buffer.split_to(third));
            parts.iter_mut().zip(1..).for_each(|(part, level)| part.as_mut().fill(level));
            let whole = pool.join(parts);
            assert_eq!(whole.as_ref(), [[1].repeat(third), [2].repeat(third), [3].repeat(third)].concat());
            assert_eq!((whole.as_ref().as_ptr(), start.align_offset(ALIGNMENT)), (start, 0));
        }
        assert_eq!(pool.take(3 * LEAST_POOLED_BYTES).as_ref()[0], 1);
    }
}
