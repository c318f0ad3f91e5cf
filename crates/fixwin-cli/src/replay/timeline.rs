use fixwin::Timestamp;

const MAX_BUCKETS: usize = 240;

/// Allowed and refused over time, in a bounded number of buckets that widen as the log goes on.
#[derive(Debug, Clone)]
pub struct Timeline {
    pub start: Timestamp,
    pub bucket_millis: u64,
    pub buckets: Vec<[u64; 2]>,
}

impl Timeline {
    pub fn starting_at(start: Timestamp) -> Self {
        Self { start, bucket_millis: 1000, buckets: Vec::new() }
    }

    pub fn add(&mut self, time: Timestamp, is_refused: bool) {
        let offset = time.as_millis().saturating_sub(self.start.as_millis());
        while offset >= self.bucket_millis * MAX_BUCKETS as u64 {
            self.bucket_millis *= 2;
            let merged =
                |pair: &[[u64; 2]]| [0, 1].map(|kind| pair.iter().map(|bucket| bucket[kind]).sum());
            self.buckets = self.buckets.chunks(2).map(merged).collect();
        }
        let index = (offset / self.bucket_millis) as usize;
        if index >= self.buckets.len() {
            self.buckets.resize(index + 1, [0; 2]);
        }
        self.buckets[index][usize::from(is_refused)] += 1;
    }
}
