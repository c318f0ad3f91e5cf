use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use fixwin::policy::PolicyRule;
use fixwin::{Backend, Engine, Policy};

use super::observe::{DecisionLog, Metrics, RuleSource};
use super::transport::Drain;
use crate::envoy_rules::EnvoyRules;

const DAY: Duration = Duration::from_secs(86_400);

/// What all the front ends of one process share.
pub struct Node {
    pub engine: Engine,
    pub metrics: Arc<Metrics>,
    pub decision_log: Option<Arc<DecisionLog>>,
    pub drain: Drain,
    /// Without rule files, the policy answers Envoy.
    pub envoy_rules: ArcSwapOption<EnvoyRules>,
}

impl Node {
    pub fn new(policy: Policy, store: Backend, decision_log: Option<Arc<DecisionLog>>) -> Self {
        let metrics = Arc::new(Metrics::new());
        let mut engine = Engine::new(Policy::default(), store).observed_by(metrics.clone());
        if let Some(log) = &decision_log {
            engine = engine.observed_by(log.clone());
        }
        let node = Self {
            engine,
            metrics,
            decision_log,
            drain: Drain::default(),
            envoy_rules: ArcSwapOption::empty(),
        };
        node.set_policy(policy);
        node
    }

    pub fn set_policy(&self, policy: Policy) {
        policy.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        self.track(RuleSource::Policy, policy.rules());
        self.engine.set_policy(policy);
    }

    /// Takes note that the rules from `source` are now these.
    pub fn track(&self, source: RuleSource, rules: &[Arc<PolicyRule>]) {
        self.warn_of_long_windows(rules);
        self.metrics.rules.track(source, rules);
    }

    /// Writes what an operator did to the decision log, if there is one. `fields` is an object that
    /// holds no secret, and no `time` or `action`.
    pub fn log_action(&self, action: &str, fields: serde_json::Value) {
        if let Some(log) = &self.decision_log {
            log.action(action, &fields);
        }
    }

    pub fn store_name(&self) -> &'static str {
        let store = self.engine.store();
        match (store.file(), store.redis()) {
            (Some(_), _) => "disk",
            (_, Some(_)) => "Redis",
            _ => "memory",
        }
    }

    fn warn_of_long_windows(&self, rules: &[Arc<PolicyRule>]) {
        let store = self.engine.store();
        if store.file().is_some() || store.redis().is_some() {
            return;
        }
        let mut long = rules.iter().filter(|rule| rule.rule.limit().window().length() >= DAY);
        let Some(first) = long.next() else { return };
        let others = match long.count() {
            0 => String::new(),
            count => format!(" (and {count} more)"),
        };
        tracing::warn!(
            "rule {}{others} counts for a day or more, but only in memory, so a restart gives \
             everybody a new quota; keep the counts with --store file:DIR",
            first.label()
        );
    }
}
