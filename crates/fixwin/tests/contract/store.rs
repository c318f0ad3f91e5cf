use fixwin::{Charge, Decision, MemoryStore, Refund, Rule, Timestamp};

pub enum Store {
    Memory(MemoryStore),
}

pub fn rule(name: &str, limit: &str) -> Rule {
    Rule::new(name, limit.parse().unwrap())
}

impl Store {
    pub fn memory() -> Self {
        Self::Memory(MemoryStore::new())
    }

    pub fn check(&self, charges: &[Charge<'_>], millis: u64) -> Decision {
        let now = Timestamp::from_millis(millis);
        match self {
            Self::Memory(store) => store.check_at(charges, now),
        }
    }

    pub fn peek(&self, charges: &[Charge<'_>], millis: u64) -> Decision {
        let now = Timestamp::from_millis(millis);
        match self {
            Self::Memory(store) => store.peek_at(charges, now),
        }
    }

    pub fn refund(&self, refunds: &[Refund<'_>]) {
        match self {
            Self::Memory(store) => store.refund(refunds),
        }
    }

    pub fn reset(&self, counter: Charge<'_>, _millis: u64) {
        match self {
            Self::Memory(store) => store.reset(&counter),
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
