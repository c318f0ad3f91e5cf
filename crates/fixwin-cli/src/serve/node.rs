use std::sync::Arc;

use arc_swap::ArcSwap;
use fixwin::Backend;

use super::Settings;
use super::access::AdminGate;
use super::verdict::Verdict;
use crate::policy::{Plan, Policy};

/// What all the front ends of one process share.
pub struct Node {
    policy: ArcSwap<Policy>,
    pub store: Backend,
    pub admin: AdminGate,
}

impl Node {
    pub fn new(policy: Policy, store: Backend, settings: &Settings) -> Self {
        store.set_on_store_error(policy.on_store_error);
        Self {
            policy: ArcSwap::from_pointee(policy),
            store,
            admin: AdminGate::new(settings.admin_token.as_deref(), settings.listen),
        }
    }

    /// The policy in force. A request keeps the one that it started with.
    pub fn policy(&self) -> Arc<Policy> {
        self.policy.load_full()
    }

    pub async fn check<'p>(&self, policy: &'p Policy, plan: Plan<'p>) -> Verdict<'p> {
        Verdict { policy, decision: self.store.check(&plan.charges).await, plan }
    }
}
