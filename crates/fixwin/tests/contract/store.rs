use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use fixwin::{Charge, Decision, MemoryStore, RedisOptions, RedisStore, Refund, Rule, Timestamp};
use fixwin_testkit::{Cluster, Redis};
use tokio::runtime::Runtime;

pub enum Store {
    Memory(MemoryStore),
    Redis { store: RedisStore, runtime: Runtime, _servers: Arc<dyn Any + Send + Sync> },
}

pub fn rule(name: &str, limit: &str) -> Rule {
    Rule::new(name, limit.parse().unwrap())
}

impl Store {
    pub fn memory() -> Self {
        Self::Memory(MemoryStore::new())
    }

    pub fn redis() -> Self {
        let redis = Redis::start("");
        Self::connect(&redis.url(), Arc::new(redis))
    }

    /// A Cluster takes seconds to form, so tests that overlap share one.
    pub fn cluster() -> Self {
        static SHARED: Mutex<Weak<Cluster>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap();
        let cluster = shared.upgrade().unwrap_or_else(|| Arc::new(Cluster::start()));
        *shared = Arc::downgrade(&cluster);
        Self::connect(&cluster.url(), cluster)
    }

    fn connect(url: &str, servers: Arc<dyn Any + Send + Sync>) -> Self {
        static TESTS: AtomicU64 = AtomicU64::new(0);
        let prefix = format!("test{}", TESTS.fetch_add(1, Relaxed));
        let options =
            RedisOptions::new(url).unwrap().prefix(prefix).timeout(Duration::from_secs(10));
        let runtime = Runtime::new().unwrap();
        Self::Redis {
            store: runtime.block_on(RedisStore::connect(options)).unwrap(),
            runtime,
            _servers: servers,
        }
    }

    pub fn check(&self, charges: &[Charge<'_>], millis: u64) -> Decision {
        let now = Timestamp::from_millis(millis);
        match self {
            Self::Memory(store) => store.check_at(charges, now),
            Self::Redis { store, runtime, .. } => {
                runtime.block_on(store.check_at(charges, now)).unwrap()
            }
        }
    }

    pub fn peek(&self, charges: &[Charge<'_>], millis: u64) -> Decision {
        let now = Timestamp::from_millis(millis);
        match self {
            Self::Memory(store) => store.peek_at(charges, now),
            Self::Redis { store, runtime, .. } => {
                runtime.block_on(store.peek_at(charges, now)).unwrap()
            }
        }
    }

    pub fn refund(&self, refunds: &[Refund<'_>]) {
        match self {
            Self::Memory(store) => store.refund(refunds),
            Self::Redis { store, runtime, .. } => runtime.block_on(store.refund(refunds)).unwrap(),
        }
    }

    pub fn reset(&self, counter: Charge<'_>, millis: u64) {
        let now = Timestamp::from_millis(millis);
        match self {
            Self::Memory(store) => store.reset(&counter),
            Self::Redis { store, runtime, .. } => {
                runtime.block_on(store.reset_at(&counter, now)).unwrap()
            }
        }
    }

    /// How many of `tries` equal requests pass.
    pub fn passes(&self, tries: usize, charges: &[Charge<'_>], millis: u64) -> usize {
        (0..tries).filter(|_| self.check(charges, millis).is_allowed()).count()
    }

    pub fn used(&self, counter: Charge<'_>, millis: u64) -> u64 {
        self.peek(&[counter], millis).usages()[0].used()
    }
}
