//! Kept windows and their export, through the engine.

mod stores;
mod time;

use std::collections::BTreeMap;

use fixwin::admin::{ExportError, WhichWindow};
use fixwin::{Amounts, Engine, Policy, Receipt, Timestamp};

/// Units by user. The row without attributes is under "".
type Used = BTreeMap<String, u64>;

fn policy(fields: &str) -> Policy {
    format!("show: user\nrules: [{{ name: kept, per: user, {fields} }}]").parse().unwrap()
}

/// Checks for `user`, with `amount` as both the cost and the tokens. `None` if it is refused.
async fn spend(engine: &Engine, user: &str, amount: u64) -> Option<Receipt> {
    let plan = engine.policy().plan(&[("user", user)]).unwrap();
    let plan = plan.cost(amount).meter("tokens", amount);
    plan.receipt(&engine.decide(&plan).await)
}

async fn settle(engine: &Engine, receipt: Option<Receipt>, tokens: u64) {
    engine.settle(&receipt.unwrap(), &Amounts::new().meter("tokens", tokens)).await.unwrap();
}

async fn try_export(engine: &Engine, at: Timestamp) -> Result<Used, ExportError> {
    let mut export =
        engine.admin().export(&engine.policy().rules()[0], WhichWindow::Holding(at)).await?;
    let mut used = Used::new();
    while let Some(rows) = export.next_page().await? {
        for mut row in rows {
            let user = row.attributes.remove("user").unwrap_or_default();
            assert_eq!(used.insert(user, row.used), None, "a key has two rows");
        }
    }
    Ok(used)
}

async fn export(engine: &Engine, at: Timestamp) -> Used {
    try_export(engine, at).await.unwrap()
}

fn used<const N: usize>(rows: [(&str, u64); N]) -> Used {
    rows.into_iter().map(|(user, units)| (user.to_owned(), units)).collect()
}

#[test]
fn keep_is_refused_where_it_cannot_work() {
    for (fields, cause) in [
        ("window: 1m, keep: 1001m", "more than 1,000 windows of 1m"),
        ("window: 1m, keep: soon", "not a length of time"),
        ("window: 1m, keep: 1h, sliding: true", "`sliding` or `stagger`"),
        ("window: 1m, keep: 1h, per: ip, stagger: true", "`sliding` or `stagger`"),
    ] {
        let text = format!("rules: [{{ name: kept, limit: 1, {fields} }}]");
        let message = text.parse::<Policy>().unwrap_err().to_string();
        assert!(message.contains("keep: ") && message.contains(cause), "{message}");
    }
    let longest = policy("limit: 1, window: 1m, keep: 1000m");
    let lines = longest.describe(&longest.rules()[0]);
    assert!(lines.iter().any(|line| line.ends_with("kept for 16h40m")), "{lines:?}");
}
