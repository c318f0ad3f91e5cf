//! What each key used in one kept window, as a download.

mod format;
mod query;
mod top;

use bytes::Bytes;
use fixwin::admin::{Export, ExportError};
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{CACHE_CONTROL, CONTENT_DISPOSITION, CONTENT_TYPE};
use http::{Response, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Either, StreamBody};
use hyper::body::Frame;

pub use self::format::UsageRow;
use self::format::{Document, UsageExport};
use self::query::Query;
pub use self::top::{By, Top};
use crate::serve::node::Node;
use crate::serve::openapi::AdminErrors;
use crate::serve::reply::{AnyReply, Message, Problem};
use crate::serve::request::parse_query;

const MAX_TOP: usize = 1000;

/// Download what each key used in one of its windows, under a rule that has `keep`.
///
/// The response is streamed. If the store fails on the way, it is aborted.
#[utoipa::path(get, path = "/v1/usage", security(("admin" = [])), params(
    ("rule" = String, Query, description = "The rule's name"),
    ("window" = Option<String>, Query,
     description = "current (the default), previous, or an instant in the window: RFC 3339 or epoch seconds"),
    ("format" = Option<String>, Query, description = "json (the default) or csv"),
    ("top" = Option<u64>, Query, description = "Only this many keys, from the heaviest down", minimum = 1, maximum = 1000),
    ("by" = Option<String>, Query, description = "With top: used (the default), or share of the limit"),
), responses(
    (status = 200, description = "The usage", content((UsageExport = "application/json"), (String = "text/csv"))),
    (status = 400, description = "The message names the bad parameter", body = Message),
    (status = 404, description = "The policy has no such rule", body = Message),
    (status = 410, description = "The window is older than the rule's `keep`", body = Message),
    (status = 503, description = "The store is down, or lacks a permission", body = Message),
    AdminErrors,
))]
pub async fn export(node: &Node, query: &str) -> Result<AnyReply, Problem> {
    let query: Query = parse_query(query)?;
    let name = &query.rule;
    let retired =
        || node.engine.admin().rules_with_usage().into_iter().find(|it| it.name() == name);
    let rule = node.engine.policy().rule(name).cloned().or_else(retired).ok_or_else(|| {
        Problem::new(StatusCode::NOT_FOUND, format!("rule: the policy has none named {name:?}"))
    })?;
    if query.top.map_or(query.by.is_some(), |top| !(1..=MAX_TOP).contains(&top)) {
        return Err(Problem::bad_request(format!(
            "top: give a number of keys from 1 to {MAX_TOP}"
        )));
    }
    let mut export = node.engine.admin().export(&rule, query.window.0).await?;
    let mut document = Document::new(query.format, &rule, export.window());
    let head = Response::builder()
        .header(CONTENT_TYPE, document.content_type())
        .header(CONTENT_DISPOSITION, format!("attachment; filename=\"{}\"", document.file_name()))
        .header(CACHE_CONTROL, "no-store");

    let body = if let Some(count) = query.top {
        let mut top = Top::new(query.by.unwrap_or_default(), count);
        while let Some(rows) = export.next_page().await? {
            rows.iter().for_each(|row| top.consider(row));
        }
        let rows = document.rows(&top.rows);
        Either::Left([rows, document.end()].concat().into())
    } else {
        Either::Right(Download { export, document: Some(document) }.into_body().await?)
    };
    head.body(body)
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

struct Download {
    export: Export,
    /// `None` once its end is written.
    document: Option<Document>,
}

impl Download {
    /// The first page is read before the status is sent, so that most failures get a message.
    async fn into_body(mut self) -> Result<UnsyncBoxBody<Bytes, ExportError>, ExportError> {
        let first = self.next_part().await?;
        let rest = stream::try_unfold(self, |mut download| async move {
            Ok::<_, ExportError>(download.next_part().await?.map(|part| (part, download)))
        });
        let parts = stream::iter(first.map(Ok)).chain(rest);
        let parts =
            parts.inspect_err(|error| tracing::warn!("an export of usage was aborted: {error}"));
        Ok(StreamBody::new(parts.map_ok(Frame::data)).boxed_unsync())
    }

    async fn next_part(&mut self) -> Result<Option<Bytes>, ExportError> {
        let text = match self.export.next_page().await? {
            Some(rows) => self.document.as_mut().map(|document| document.rows(&rows)),
            None => self.document.take().map(Document::end),
        };
        Ok(text.map(Bytes::from))
    }
}

impl From<ExportError> for Problem {
    fn from(error: ExportError) -> Self {
        match error {
            ExportError::NotKept => Self::bad_request(format!("rule: {error}")),
            ExportError::NotBegun => Self::bad_request(format!("window: {error}")),
            ExportError::Expired => Self::new(StatusCode::GONE, format!("window: {error}")),
            ExportError::Store(error) => error.into(),
        }
    }
}
