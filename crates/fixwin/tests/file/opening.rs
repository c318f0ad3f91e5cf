//! Which stores open, and that the others are left alone.

use std::fs;
use std::path::Path;

use fixwin::{FileStore, StoreError, Timestamp};
use tempfile::TempDir;

use crate::{START, database, rule, used};

async fn used_store() -> TempDir {
    let folder = TempDir::new().unwrap();
    let store = FileStore::open(&folder).unwrap();
    assert!(store.check_at(&[rule("core", "5/1d").key("ann")], START).await.unwrap().is_allowed());
    folder
}

#[track_caller]
fn assert_refused(folder: &Path, cause: &str) {
    // SQLite makes an empty log when it reads, which counts as none.
    let contents = || {
        ["counts.db", "counts.db-wal"].map(|name| fs::read(folder.join(name)).unwrap_or_default())
    };
    let before = contents();
    let Err(StoreError::Setup(message)) = FileStore::open(folder) else { panic!("it opened") };
    assert!(message.contains(cause) && message.contains(folder.to_str().unwrap()), "{message}");
    assert!(!message.contains('\n'), "{message}");
    assert!(contents() == before, "the store was changed");
}

#[tokio::test]
async fn damaged_store_is_left_as_it_is() {
    let damages: [fn(&mut Vec<u8>); 5] = [
        |bytes| bytes.clear(),
        |bytes| bytes.truncate(1),
        |bytes| bytes.truncate(10_000),
        |bytes| bytes[..16].fill(b'x'),
        |bytes| bytes[4096..].fill(0xff),
    ];
    for damage in damages {
        let folder = used_store().await;
        let file = folder.path().join("counts.db");
        let mut bytes = fs::read(&file).unwrap();
        damage(&mut bytes);
        fs::write(&file, bytes).unwrap();
        assert_refused(folder.path(), "damaged");
    }
    for sql in ["INSERT INTO journal VALUES (99, x'0201')", "PRAGMA application_id = 7"] {
        let folder = used_store().await;
        database(&folder).execute_batch(sql).unwrap();
        assert_refused(folder.path(), "damaged");
    }
}

#[test]
fn log_without_its_database_is_left_as_it_is() {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("counts.db-wal"), "commits").unwrap();
    assert_refused(folder.path(), "counts.db is missing");
}

#[tokio::test]
async fn later_format_is_left_as_it_is_with_its_log() {
    let folder = used_store().await;
    let later = database(&folder);
    later
        .set_db_config(rusqlite::config::DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)
        .unwrap();
    later.execute_batch("PRAGMA user_version = 999").unwrap();
    drop(later);
    assert_refused(folder.path(), "a later release of fixwin wrote it, in format 999");
}

#[test]
fn held_store_opens_once_it_is_let_go() {
    let folder = TempDir::new().unwrap();
    let holder = FileStore::open(&folder).unwrap();
    assert_refused(folder.path(), "another process is using it");
    drop(holder);
    FileStore::open(&folder).unwrap();
}

/// Every later release must read this.
#[tokio::test]
async fn format_3_keeps_opening() {
    let folder = TempDir::new().unwrap();
    database(&folder).execute_batch(include_str!("format-3.sql")).unwrap();
    let store = FileStore::open(&folder).unwrap();
    let core = rule("core", "100/1d").newcomers(2);
    assert_eq!(used(&store, core.key("ann")).await, 7);
    assert_eq!(used(&store, core.key("bob")).await, 3);
    assert_eq!(used(&store, core.shared()).await, 4);
    let newcomer = store.peek_at(&[core.key("cyd")], START).await.unwrap();
    assert!(!newcomer.is_allowed());
    assert_eq!(newcomer.usages()[0].counted_at(), Timestamp::from_secs(60));
    let capped = rule("capped", "100/1d").max_keys(0);
    assert_eq!(used(&store, capped.key("ann")).await, 5);
    assert_eq!(used(&store, capped.key("bob")).await, 6);
}
