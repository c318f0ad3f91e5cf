use std::sync::Arc;

use arc_swap::ArcSwap;
use fixwin::Decision;
use fixwin::policy::Plan;
use fixwin::policy::{Action, PolicyRule};
use foldhash::HashMap;

use super::RuleStats;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum RuleSource {
    Policy,
    EnvoyFiles,
}

#[derive(Clone)]
pub struct TrackedRule {
    pub source: RuleSource,
    pub rule: Arc<PolicyRule>,
    pub stats: Arc<RuleStats>,
}

/// The rules in force, each with its statistics.
#[derive(Default)]
pub struct TrackedRules(ArcSwap<Snapshot>);

#[derive(Default)]
struct Snapshot {
    in_order: Arc<[TrackedRule]>,
    by_name: HashMap<String, Arc<RuleStats>>,
}

impl TrackedRules {
    /// Replaces the rules from `source`. A rule that keeps its name keeps its statistics.
    pub fn track(&self, source: RuleSource, rules: &[Arc<PolicyRule>]) {
        self.0.rcu(|earlier| {
            let kept = earlier.in_order.iter().filter(|tracked| tracked.source != source).cloned();
            let new = rules.iter().map(|rule| {
                let stats = earlier.by_name.get(rule.name()).cloned().unwrap_or_default();
                TrackedRule { source, rule: rule.clone(), stats }
            });
            let mut in_order: Vec<_> = kept.chain(new).collect();
            in_order.sort_by_key(|tracked| tracked.source);
            let named = |it: &TrackedRule| (it.rule.name().to_owned(), it.stats.clone());
            Snapshot { by_name: in_order.iter().map(named).collect(), in_order: in_order.into() }
        });
    }

    pub fn all(&self) -> Arc<[TrackedRule]> {
        self.0.load().in_order.clone()
    }

    pub(super) fn record(&self, plan: &Plan, decision: &Decision) {
        let by_name = &self.0.load().by_name;
        for stats in plan.skipped().filter_map(|rule| by_name.get(rule.name())) {
            stats.skipped.add();
        }
        for (charge, usage) in plan.charges().iter().zip(decision.usages()) {
            let is_refund = matches!(charge.action, Action::Refund(_));
            if let Some(stats) = by_name.get(charge.rule().name()).filter(|_| !is_refund) {
                stats.record(charge, usage, decision.is_allowed());
            }
        }
    }
}
