//! Takes the claims of one request to the store.

use fixwin::{Charge, Decision, Refund, Timestamp, Usage};
use smallvec::SmallVec;

use super::Envoy;
use super::proto::{Code, CurrentLimit, Descriptor, RateLimitRequest, Status};
use crate::envoy_rules::{Unit, counter_key};
use crate::serve::node::Node;

/// What a descriptor does to its counters.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hits {
    Spend(u64),
    Look,
    GiveBack(u64),
}

impl Hits {
    pub fn of(descriptor: &Descriptor, request: &RateLimitRequest) -> Self {
        // A 0 on the request is protobuf's way of leaving the field out.
        match descriptor.hits_addend.unwrap_or(request.hits_addend.max(1).into()) {
            0 => Self::Look,
            hits if descriptor.is_negative_hits => Self::GiveBack(hits),
            hits => Self::Spend(hits),
        }
    }

    pub fn is_like(self, other: Self) -> bool {
        std::mem::discriminant(&self) == std::mem::discriminant(&other)
    }

    pub fn units(self) -> u64 {
        match self {
            Self::Spend(units) | Self::GiveBack(units) => units,
            Self::Look => 1,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub charge: Charge<'a>,
    pub hits: Hits,
    /// Quotas refuse only when all of the request's are over.
    pub is_quota: bool,
}

impl Envoy {
    /// The claim of a descriptor that brings its own limit.
    pub fn overridden(
        &self,
        descriptor: &Descriptor,
        request: &RateLimitRequest,
    ) -> Option<Claim<'_>> {
        let (limit, hits) = (descriptor.limit?, Hits::of(descriptor, request));
        let (_, rule) = self.overrides.iter().find(|(unit, _)| unit.number == limit.unit)?;
        let key = counter_key(&request.domain, descriptor.entries().into_iter());
        Some(Claim {
            charge: rule.key(key).limit(limit.requests_per_unit.into()).cost(hits.units()),
            hits,
            is_quota: false,
        })
    }
}

pub struct Settlement<'a> {
    pub is_allowed: bool,
    /// The claims that spend, and the decision on them.
    pub charges: SmallVec<[Charge<'a>; 2]>,
    pub decision: Decision,
    /// One for each claim; `None` if an outage left it uncounted.
    pub usages: SmallVec<[Option<Usage>; 2]>,
}

/// If `is_doomed`, the request is refused for another reason, and spends nothing.
pub async fn settle<'a>(node: &Node, claims: &[Claim<'a>], is_doomed: bool) -> Settlement<'a> {
    let spends = |claim: &Claim<'_>| matches!(claim.hits, Hits::Spend(_));
    let mut usages = SmallVec::from_elem(None, claims.len());
    let mut may_spend = !is_doomed;
    if !claims.iter().all(spends) {
        may_spend &= Box::pin(refund_and_look(node, claims, &mut usages)).await;
    }

    let standing = || claims.iter().zip(&usages);
    let is_over =
        |claim: &Claim<'_>, usage: &Option<Usage>| usage.is_some_and(|usage| claim.is_over(&usage));
    let quotas = || standing().filter(|(claim, _)| claim.is_quota);
    let has_open_quota = quotas().any(|(claim, usage)| {
        claim.charge.rule().is_shadow() || !(spends(claim) || is_over(claim, usage))
    });
    may_spend &= !standing().any(|(claim, usage)| !claim.is_quota && is_over(claim, usage));
    may_spend &=
        has_open_quota || quotas().next().is_none() || quotas().any(|(claim, _)| spends(claim));

    let charge = |claim: &Claim<'a>| match claim.is_quota {
        true if has_open_quota => claim.charge.shadow(),
        true => claim.charge.alternative(),
        false => claim.charge,
    };
    let charges: SmallVec<[_; 2]> =
        claims.iter().filter(|claim| spends(claim)).map(charge).collect();
    let decision =
        if may_spend { node.spend(&charges).await } else { node.store.peek(&charges).await };
    let spending = claims.iter().zip(&mut usages).filter(|(claim, _)| spends(claim));
    spending.zip(decision.usages()).for_each(|((_, slot), usage)| *slot = Some(*usage));
    Settlement { is_allowed: may_spend && decision.is_allowed(), charges, decision, usages }
}

/// Says no if the store is down, and the policy then refuses.
async fn refund_and_look(node: &Node, claims: &[Claim<'_>], usages: &mut [Option<Usage>]) -> bool {
    let is_down = node.store.redis().is_some_and(|redis| redis.outage().is_some());
    let giving = claims.iter().filter(|claim| matches!(claim.hits, Hits::GiveBack(_)));
    let refunds: Vec<_> =
        giving.map(|claim| Refund::new(claim.charge, node.store.now()).degraded(is_down)).collect();
    // The store logs its outage, and a refund is always OK.
    let _ = node.store.refund(&refunds).await;

    let mut looking: Vec<_> = claims
        .iter()
        .zip(usages)
        .filter(|(claim, _)| !matches!(claim.hits, Hits::Spend(_)))
        .collect();
    let decision = node
        .store
        .peek(&looking.iter().map(|(claim, _)| claim.charge.cost(1)).collect::<Vec<_>>())
        .await;
    looking.iter_mut().zip(decision.usages()).for_each(|((_, slot), usage)| **slot = Some(*usage));
    decision.is_allowed()
        || !decision.usages().is_empty()
        || looking.iter().all(|(claim, _)| claim.hits != Hits::Look)
}

impl Claim<'_> {
    fn is_exceeded(&self, usage: &Usage) -> bool {
        match self.hits {
            Hits::Spend(_) => usage.is_exceeded(),
            Hits::Look => usage.used() > usage.limit(),
            Hits::GiveBack(_) => false,
        }
    }

    pub fn is_over(&self, usage: &Usage) -> bool {
        self.is_exceeded(usage) && !self.charge.rule().is_shadow()
    }

    pub fn status(&self, usage: &Usage, name: &str, now: Timestamp) -> Status {
        let narrow = |number: u64| u32::try_from(number).unwrap_or(u32::MAX);
        let unit = Unit::of(self.charge.rule().limit().window());
        // Rounded up, because Envoy drops the fraction.
        let seconds = usage.reset().since(now).as_millis().div_ceil(1000).max(1) as i64;
        Status {
            code: Code::of(!self.is_over(usage)),
            current_limit: unit.map(|unit| CurrentLimit {
                requests_per_unit: narrow(usage.limit()),
                unit: unit.number,
                name: name.to_owned(),
            }),
            limit_remaining: if self.is_exceeded(usage) { 0 } else { narrow(usage.remaining()) },
            duration_until_reset: Some(prost_types::Duration { seconds, nanos: 0 }),
        }
    }
}
