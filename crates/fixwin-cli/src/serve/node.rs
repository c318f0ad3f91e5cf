use std::sync::Arc;

use arc_swap::ArcSwap;
use fixwin::MemoryStore;

use super::Settings;
use super::access::AdminGate;
use super::verdict::Verdict;
use crate::policy::{Plan, Policy};

/// What all the front ends of one process share.
pub struct Node {
    policy: ArcSwap<Policy>,
    pub store: MemoryStore,
    pub admin: AdminGate,
}

impl Node {
    pub fn new(policy: Policy, settings: &Settings) -> Self {
        Self {
            policy: ArcSwap::from_pointee(policy),
            store: MemoryStore::new(),
            admin: AdminGate::new(settings.admin_token.as_deref(), settings.listen),
        }
    }

    /// The policy in force. A request keeps the one that it started with.
    pub fn policy(&self) -> Arc<Policy> {
        self.policy.load_full()
    }

    pub fn check<'p>(&self, policy: &'p Policy, plan: Plan<'p>) -> Verdict<'p> {
        Verdict { policy, decision: self.store.check(&plan.charges), plan }
    }
}
