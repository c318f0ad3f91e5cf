//! A ticket as text, and the keys that seal it.
//!
//! The text is base64 of a `Body` in postcard, and then of that body's SipHash under a secret key. The
//! nodes of a store agree on one key, in a cell of the store. Each key also has a cell under its id,
//! because a node that starts in an outage must seal with a key of its own until the store is back.

use std::fmt;
use std::hash::{BuildHasher, RandomState};
use std::str::FromStr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine as _;
use base64::display::Base64Display;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher24;
use smallvec::SmallVec;

use super::SettleError;

use super::ticket::{Line, Ticket, counted};
use crate::policy::key::{CounterKey, KeyDigest};
use crate::policy::{Plan, PlannedCharge, PolicyRule};
use crate::rule::RuleId;
use crate::store::change::{Batch, BatchId, SHARED_BATCH_MEMORY};
use crate::store::resilient::IfDown;
use crate::store::rows::{Row, Table};
use crate::store::shelf::Shelf;
use crate::{Backend, Decision, StoreError, Timestamp};

const VERSION: u8 = 2;
/// A receipt must not outlive the store's memory of its end.
const LIFE: Duration = SHARED_BATCH_MEMORY;
/// The name of the cell with the key that nodes agree on, and of the section with a node's copy.
const SHARED_KEY: &str = "receipt key";
const MAX_KNOWN_KEYS: usize = 1024;

/// What an allowed check spent. Made by [`Plan::receipt`], and given to
/// [`Engine::settle`](crate::Engine::settle).
///
/// It can be written as text and parsed again, on any node. The text holds no attribute's value, and
/// it is sealed, so an engine turns it down if it was altered. Whoever has it can get a refund, so
/// keep it from clients.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Receipt {
    body: Body,
    /// All that the text holds.
    bytes: Vec<u8>,
}

/// The text is not that of a [`Receipt`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("this is not the receipt of a check")]
#[non_exhaustive]
pub struct InvalidReceipt;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Body {
    version: u8,
    key_id: u32,
    id: BatchId,
    issued_at: u64,
    /// The cost of the request.
    cost: u64,
    entries: SmallVec<[Entry; 2]>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Entry {
    counter: CountedKey,
    meter: Option<String>,
    charged: u64,
    drawn: u64,
    /// The limit of the override that the request matched.
    limit: Option<u64>,
    is_soft: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct CountedKey {
    rule: u64,
    key: Option<KeyDigest>,
    /// The rule's own `cost`, when it was charged.
    multiplier: u64,
    counted_at: u64,
}

impl Plan {
    /// The receipt for a `decision` of [`Engine::decide`](crate::Engine::decide), or `None` if the
    /// request was refused.
    pub fn receipt(&self, decision: &Decision) -> Option<Receipt> {
        let seal = decision.is_allowed().then_some(decision.seal)?;
        let entries = counted(self, decision).filter_map(|(_, (charge, usage))| {
            let meter = charge.rule.meter.as_ref().map(|meter| meter.name.clone());
            let counter = CountedKey {
                rule: charge.rule.held.as_ref().map_or(usage.rule, |held| held.id).0,
                key: charge.key.digest(),
                multiplier: charge.units_for(1),
                counted_at: usage.counted_at().as_millis(),
            };
            let is_named = !matches!(charge.key, CounterKey::Verbatim(_));
            let (charged, drawn) = (usage.spent() + usage.from_credit(), usage.from_credit());
            let limit = Some(charge.limit).filter(|it| *it != charge.rule().limit().amount());
            (is_named && (charged > 0 || meter.is_some())).then_some(Entry {
                counter,
                meter,
                charged,
                drawn,
                limit,
                is_soft: charge.is_soft,
            })
        });
        let body = Body {
            version: VERSION,
            key_id: seal.id(),
            id: BatchId::new(),
            issued_at: decision.at().as_millis(),
            cost: self.cost,
            entries: entries.collect(),
        };
        let mut bytes = postcard::to_extend(&body, Vec::with_capacity(128)).ok()?;
        bytes.extend(seal.of(&bytes).to_le_bytes());
        Some(Receipt { body, bytes })
    }

    /// Whether the end of the request could change what `decision` charged, so that its receipt is of use.
    pub fn is_corrected_later(&self, decision: &Decision) -> bool {
        counted(self, decision).any(|(_, (charge, _))| charge.rule.is_corrected_later())
    }
}

impl Receipt {
    /// What the request cost.
    pub fn cost(&self) -> u64 {
        self.body.cost
    }

    pub(super) fn has_meter(&self, name: &str) -> bool {
        self.body.entries.iter().any(|entry| entry.meter.as_deref() == Some(name))
    }

    pub(super) fn rules(&self) -> impl Iterator<Item = u64> {
        self.body.entries.iter().map(|entry| entry.counter.rule)
    }

    /// It has no line for a rule that `find` lacks, since its counts went with it.
    pub(super) fn ticket(&self, find: impl Fn(u64) -> Option<Arc<PolicyRule>>) -> Ticket {
        let line = |(position, Entry { counter, meter, charged, drawn, limit, is_soft }): (
            usize,
            &Entry,
        )| {
            let key =
                counter.key.map_or(CounterKey::Shared, |it| CounterKey::Labelled(it, "".into()));
            let mut charge = PlannedCharge::new(&find(counter.rule)?, key);
            (charge.limit, charge.is_soft) = (limit.unwrap_or(charge.limit), *is_soft);
            Some(Line {
                position,
                charge,
                counted_under: RuleId(counter.rule),
                drawn: *drawn,
                meter: meter.clone(),
                multiplier: counter.multiplier,
                charged: *charged,
                counted_at: Timestamp::from_millis(counter.counted_at),
            })
        };
        let lines = self.body.entries.iter().enumerate().filter_map(line).collect();
        Ticket { id: Some(self.body.id), lines }
    }

    fn is_sealed_by(&self, seal: Seal) -> bool {
        let parts = self.bytes.split_last_chunk();
        parts.is_some_and(|(body, found)| seal.of(body) == u128::from_le_bytes(*found))
    }
}

impl Body {
    fn decode(bytes: &[u8]) -> Option<Self> {
        match bytes.first()? {
            1 => Self::decode_version_1(bytes),
            &VERSION => postcard::from_bytes(bytes.split_last_chunk::<16>()?.0).ok(),
            _ => None,
        }
    }

    /// Version 1 has a head, a tail since meters came, and a checksum with no key.
    fn decode_version_1(bytes: &[u8]) -> Option<Self> {
        type Head = (u8, u64, bool, Vec<CountedKey>);
        type Tail = (BatchId, u64, usize, Vec<(CountedKey, String, u64)>);

        let (body, checksum) = bytes.split_last_chunk::<4>()?;
        let digest = Some(*blake3::hash(body).as_bytes()).filter(|it| it.starts_with(checksum))?;
        let ((version, cost, is_unstored, plain), tail) =
            postcard::take_from_bytes::<Head>(body).ok()?;
        let (id, issued_at, unmetered, metered): Tail = if tail.is_empty() {
            let [process, serial] =
                [digest.first_chunk()?, digest.last_chunk()?].map(|it| u64::from_le_bytes(*it));
            let issued_at = plain.iter().map(|it| it.counted_at).max().unwrap_or(u64::MAX);
            (BatchId { process, serial }, issued_at, plain.len(), Vec::new())
        } else {
            postcard::from_bytes(tail).ok()?
        };
        let plain = plain.into_iter().take(if is_unstored { 0 } else { unmetered });
        let plain = plain.map(|it| Entry {
            charged: it.multiplier.saturating_mul(cost),
            counter: it,
            meter: None,
            drawn: 0,
            limit: None,
            is_soft: false,
        });
        let metered = metered.into_iter().map(|(counter, meter, charged)| Entry {
            counter,
            meter: Some(meter),
            charged,
            drawn: 0,
            limit: None,
            is_soft: false,
        });
        Some(Self {
            version,
            key_id: 0,
            id,
            issued_at,
            cost,
            entries: plain.chain(metered).collect(),
        })
    }
}

impl fmt::Display for Receipt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Base64Display::new(&self.bytes, &BASE64).fmt(f)
    }
}

impl FromStr for Receipt {
    type Err = InvalidReceipt;

    fn from_str(text: &str) -> Result<Self, InvalidReceipt> {
        let bytes = BASE64.decode(text).map_err(|_| InvalidReceipt)?;
        Ok(Self { body: Body::decode(&bytes).ok_or(InvalidReceipt)?, bytes })
    }
}

/// A secret key. It is no part of what a decision says, so all are equal, and none is shown.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Seal([u8; 16]);

impl Seal {
    fn of(self, bytes: &[u8]) -> u128 {
        SipHasher24::new_with_key(&self.0).hash(bytes).as_u128()
    }

    fn id(self) -> u32 {
        self.of(&[]) as u32
    }
}

impl PartialEq for Seal {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Seal {}

impl fmt::Debug for Seal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Seal(..)")
    }
}

/// A seal as a store holds it, in JSON.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct StoredSeal {
    key: Seal,
    created: Timestamp,
}

pub(super) struct Seals {
    shared: OnceLock<StoredSeal>,
    /// The node's last copy of the shared seal, or else a new one. It becomes the shared seal if the
    /// store has none.
    own: StoredSeal,
    is_own_stored: AtomicBool,
    /// Those of other nodes, which were read by their ids.
    others: Mutex<Vec<Seal>>,
    agreeing: tokio::sync::Mutex<()>,
    shelf: Shelf,
}

impl Seals {
    pub fn of(store: &Backend) -> Self {
        let shelf = store.resilient().map(|it| it.shelf.clone()).unwrap_or_default();
        // The standard library keys this hasher from the operating system's random source.
        let random = RandomState::new();
        let key = u128::from(random.hash_one(0)) << 64 | u128::from(random.hash_one(1));
        let new = StoredSeal { key: Seal(key.to_le_bytes()), created: Timestamp::default() };
        Self {
            shared: OnceLock::new(),
            own: shelf.read(SHARED_KEY).pop().map_or(new, |(_, copy)| copy),
            is_own_stored: false.into(),
            others: Mutex::default(),
            agreeing: Default::default(),
            shelf,
        }
    }

    #[inline]
    pub fn shared(&self) -> Option<Seal> {
        self.shared.get().map(|shared| shared.key)
    }

    /// The seal for new receipts: the shared one, or until the store can be asked, the node's own.
    pub async fn current(&self, store: &Backend) -> Seal {
        if let Ok(shared) = self.agree(store).await {
            return shared.key;
        }
        if !self.is_own_stored.swap(true, Relaxed) {
            let own = self.own_at(store.now());
            self.shelf.write(SHARED_KEY, [(SHARED_KEY, Some(own))]);
            let _ = store.submit(Batch::put(row(&cell_of(own.key.id()), own)), IfDown::Queue).await;
        }
        self.own.key
    }

    /// A new seal is dated only now, since the store's clock may not be known at the start.
    fn own_at(&self, now: Timestamp) -> StoredSeal {
        let is_new = self.own.created == Timestamp::default();
        StoredSeal { created: if is_new { now } else { self.own.created }, ..self.own }
    }

    async fn agree(&self, store: &Backend) -> Result<StoredSeal, StoreError> {
        let _one_at_a_time = self.agreeing.lock().await;
        if let Some(shared) = self.shared.get() {
            return Ok(*shared);
        }
        let own = self.own_at(store.now());
        store.submit(Batch::put(row(SHARED_KEY, own).unless_present()), IfDown::Fail).await?;
        // Read from the store itself, because in an outage a node would be told its own row.
        let json = store.store().get(Table::Cells, SHARED_KEY.as_bytes()).await?;
        let unreadable = || StoreError::Unavailable("the receipts' key cannot be read".to_owned());
        let shared = parse(json).ok_or_else(unreadable)?;
        // The node puts back what it wrote last, which must not be a key that was turned down.
        let cells =
            [SHARED_KEY, &cell_of(shared.key.id())].map(|cell| Batch::put(row(cell, shared)));
        store.submit(cells.concat(), IfDown::Queue).await?;
        self.shelf.write(SHARED_KEY, [(SHARED_KEY, Some(shared))]);
        Ok(*self.shared.get_or_init(|| shared))
    }

    pub async fn verify(&self, receipt: &Receipt, store: &Backend) -> Result<(), SettleError> {
        let Body { version, key_id, issued_at, .. } = receipt.body;
        if version == VERSION {
            let seal = self.find(key_id, store).await?.filter(|seal| receipt.is_sealed_by(*seal));
            seal.ok_or(SettleError::Altered)?;
        }
        let now = store.now();
        if now.since(Timestamp::from_millis(issued_at)) >= LIFE {
            return Err(SettleError::Expired);
        }
        // Anybody can write a receipt of version 1, so they count only while true ones can be about.
        if version != VERSION && now.since(self.agree(store).await?.created) >= LIFE {
            return Err(SettleError::Altered);
        }
        Ok(())
    }

    async fn find(&self, id: u32, store: &Backend) -> Result<Option<Seal>, StoreError> {
        let has_id = |seal: &Seal| seal.id() == id;
        let other = || self.others.lock().iter().copied().find(has_id);
        if let Some(seal) =
            self.shared().into_iter().chain([self.own.key]).find(has_id).or_else(other)
        {
            return Ok(Some(seal));
        }
        let found = parse(store.get(Table::Cells, cell_of(id).as_bytes()).await?).map(|it| it.key);
        let mut others = self.others.lock();
        others.truncate(MAX_KNOWN_KEYS - 1);
        others.extend(found);
        Ok(found)
    }
}

fn cell_of(id: u32) -> String {
    format!("{SHARED_KEY} {id:08x}")
}

fn row(cell: &str, seal: StoredSeal) -> Row {
    Row::new(Table::Cells, cell.as_bytes(), serde_json::to_string(&seal).unwrap_or_default(), None)
}

fn parse(json: Option<String>) -> Option<StoredSeal> {
    serde_json::from_str(&json?).ok()
}
