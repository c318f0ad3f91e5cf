use std::sync::Arc;

use arc_swap::ArcSwapOption;
use fixwin::policy::PolicyRule;
use fixwin::{Backend, Engine, Policy, StoreError};

use super::observe::service::{POST_INTERVAL, Service};
use super::observe::{DecisionLog, Metrics, RefusedKey, RuleSource};
use super::transport::Drain;
use crate::envoy_rules::EnvoyRules;

/// A valid policy that this node cannot enforce as its author expects.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct UnfitPolicy(pub String);

/// What all the front ends of one process share.
pub struct Node {
    pub engine: Engine,
    pub metrics: Arc<Metrics>,
    pub decision_log: Option<Arc<DecisionLog>>,
    pub service: Service,
    pub drain: Drain,
    /// Without rule files, the policy answers Envoy.
    pub envoy_rules: ArcSwapOption<EnvoyRules>,
    has_proxy: bool,
}

impl Node {
    /// It has no rules yet.
    pub fn new(store: Backend, decision_log: Option<Arc<DecisionLog>>, has_proxy: bool) -> Self {
        let metrics = Arc::new(Metrics::new());
        let mut engine = Engine::new(Policy::default(), store).observed_by(metrics.clone());
        if let Some(log) = &decision_log {
            engine = engine.observed_by(log.clone());
        }
        let (drain, envoy_rules) = (Drain::default(), ArcSwapOption::empty());
        let service = Service::new(&engine);
        Self { engine, metrics, service, decision_log, drain, envoy_rules, has_proxy }
    }

    pub fn set_policy(&self, policy: Policy) -> Result<(), UnfitPolicy> {
        if self.has_proxy {
            require_amounts(&policy)?;
        }
        self.engine.try_set_policy(policy).map_err(|conflict| UnfitPolicy(conflict.to_string()))?;
        let policy = self.engine.policy();
        policy.warnings().iter().for_each(|warning| tracing::warn!("{warning}"));
        self.track(RuleSource::Policy, policy.rules());
        self.service.enforces(&policy);
        Ok(())
    }

    /// Takes note that the rules from `source` are now these.
    pub fn track(&self, source: RuleSource, rules: &[Arc<PolicyRule>]) {
        self.metrics.rules.track(source, rules);
    }

    /// Writes what an operator did to the decision log, if there is one. `fields` is an object that
    /// holds no secret, and no `time` or `action`.
    pub fn log_action(&self, by: &str, action: &str, mut fields: serde_json::Value) {
        if let Some(log) = &self.decision_log {
            fields["by"] = by.into();
            log.action(action, &fields);
        }
    }

    pub async fn post_figures_forever(self: Arc<Self>) {
        let mut has_warned = false;
        while !self.drain.has_begun() {
            // An outage is logged where it is found.
            if let Err(StoreError::Setup(cause)) =
                self.service.post(&self.engine, &self.metrics, false).await
                && !std::mem::replace(&mut has_warned, true)
            {
                tracing::warn!("other nodes' dashboards cannot show this one: {cause}");
            }
            tokio::time::sleep(POST_INTERVAL).await;
        }
    }

    /// The keys that any node has refused lately.
    pub async fn refused_keys(&self) -> Vec<RefusedKey> {
        self.service.refused_keys(&self.engine, &self.metrics).await
    }

    pub async fn post_last_figures(&self) {
        let now = self.engine.store().now().as_millis() / 1000;
        self.metrics.rules.all().iter().for_each(|rule| rule.stats.sample(now));
        let _ = self.service.post(&self.engine, &self.metrics, true).await;
    }

    pub fn store_name(&self) -> &'static str {
        let store = self.engine.store();
        match (store.file(), store.redis()) {
            (Some(_), _) => "disk",
            (_, Some(_)) => "Redis",
            _ => "memory",
        }
    }
}

/// A client of the proxy names no amounts, so a meter that has none of its own would never limit.
fn require_amounts(policy: &Policy) -> Result<(), UnfitPolicy> {
    let mut meters = policy.rules().iter().filter_map(|rule| rule.meter.as_ref());
    let Some(meter) = meters.find(|it| it.estimate == 0 && it.source.is_none()) else {
        return Ok(());
    };
    Err(UnfitPolicy(format!(
        "meters.{}: the proxy would never charge it; give it an `estimate`, a `response_json` or a `response_header`",
        meter.name
    )))
}
