//! Envoy's rate limit service. The rule files or the policy turn a call's descriptors into one plan.

mod by_files;
mod by_policy;
mod descriptor;
mod grpc;
mod health;
pub mod json;
mod proto;

use std::path::PathBuf;
use std::sync::Arc;

use fixwin::policy::Document;
use fixwin::policy::InvalidFile;

use self::descriptor::OwnLimits;
pub use self::grpc::Grpc;
use self::proto::{Code, RateLimitRequest, RateLimitResponse};
use super::node::Node;
use super::observe::RuleSource;
use super::reload;
use crate::envoy_rules::{EnvoyRules, Unit, read_files};

const MAX_DESCRIPTORS: usize = 256;

/// The switches that envoyproxy/ratelimit has as variables.
#[derive(Debug, Clone, Copy, clap::Args)]
#[group(skip)]
pub struct Switches {
    /// Let several rule files have the same domain
    #[arg(
        long = "envoy-merge-domains",
        env = "FIXWIN_ENVOY_MERGE_DOMAINS",
        requires = "envoy_config"
    )]
    pub merges_domains: bool,
    /// Count and report as usual, but tell Envoy to let everything through
    #[arg(long = "envoy-shadow", env = "FIXWIN_ENVOY_SHADOW")]
    shadow: bool,
    /// Treat every descriptor of the rule files as one with quota_mode
    #[arg(long = "envoy-quota-mode", env = "FIXWIN_ENVOY_QUOTA_MODE", requires = "envoy_config")]
    quota_mode: bool,
    /// Send the metadata of passing descriptors to Envoy
    #[arg(long = "envoy-metadata", env = "FIXWIN_ENVOY_METADATA", requires = "envoy_config")]
    metadata: bool,
    /// Send RateLimit-Limit, -Remaining and -Reset for the rule files' limits
    #[arg(long = "envoy-headers", env = "FIXWIN_ENVOY_HEADERS", requires = "envoy_config")]
    headers: bool,
}

pub struct Envoy {
    node: Arc<Node>,
    switches: Switches,
    own_limits: OwnLimits,
}

impl Envoy {
    pub fn new(node: Arc<Node>, switches: Switches) -> Self {
        Self { node, switches, own_limits: OwnLimits::new() }
    }

    /// Loads the rule files at `path` now, and again whenever they change.
    pub fn watch_files(self: &Arc<Self>, path: PathBuf) -> anyhow::Result<()> {
        let documents = read_files(&path)?;
        self.load(&documents)?;
        let envoy = self.clone();
        reload::watch(&self.node, path, documents, read_files, move |documents| {
            envoy.load(documents)
        })
    }

    fn load(&self, documents: &[Document]) -> Result<(), InvalidFile> {
        let files = EnvoyRules::parse(documents, self.switches.merges_domains)?;
        for warning in &files.warnings {
            tracing::warn!("{}", warning.lines().next().unwrap_or_default());
        }
        self.node.track(RuleSource::EnvoyFiles, &files.rules);
        self.node.envoy_rules.store(Some(Arc::new(files)));
        Ok(())
    }

    /// Envoy lets a request through on any error. So only a fault in Envoy's own configuration is an
    /// error here, and never anything that a client could cause.
    async fn should_rate_limit(
        &self,
        request: &RateLimitRequest,
    ) -> Result<RateLimitResponse, &'static str> {
        if request.domain.is_empty() {
            return Err("rate limit domain must not be empty");
        }
        if !(1..=MAX_DESCRIPTORS).contains(&request.descriptors.len()) {
            return Err("a request has 1 to 256 descriptors");
        }
        for limit in request.descriptors.iter().flat_map(|descriptor| descriptor.limit) {
            Unit::numbered(limit.unit).ok_or("the unit of a descriptor's limit is unknown")?;
            limit
                .window()
                .ok_or("the unit_multiplier of a descriptor's limit is 0 or too large")?;
        }
        let files = self.node.envoy_rules.load_full();
        let mut response = match &files {
            Some(files) => by_files::answer(self, files, request).await,
            None => by_policy::answer(self, request).await,
        };
        if self.switches.shadow {
            response.overall_code = Code::Ok.into();
            // A policy's headers are those of its refusal, and would mislabel the real response.
            if files.is_none() {
                response.raw_body.clear();
                response.response_headers_to_add.clear();
            }
        }
        Ok(response)
    }
}
