//! What kind of call a method and a path make, at any provider. Only the end of a path is looked at,
//! because gateways and clouds put their own steps in front.

use fixwin::policy::text::normalize_path;
use http::{Method, Request};
use hyper::body::Body;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// It runs no model.
    Free,
    /// It only changes what is stored, unless its body names a model or an agent. A lenient server
    /// may take it for a new completion, and Mistral's conversations do run a model.
    Update,
    /// Its response will not tell its cost. The text says what it is.
    Unread(&'static str),
    /// OpenAI's completions, whose streams report usage only if they are asked to.
    Chat,
    Embedding,
    Other,
}

/// How the path of a call ends, in lower case. The first that matches counts, and `*` is one step.
const ENDINGS: &[(Kind, &[&str])] = &[
    (Kind::Chat, &["/completions"]),
    (
        Kind::Embedding,
        &["/embeddings", "/embed", ":embedcontent", ":batchembedcontents", "/rerank"],
    ),
    (
        Kind::Free,
        &[
            "/count_tokens",
            "/count-tokens",
            ":counttokens",
            ":computetokens",
            "/count-tokens:rawpredict",
            "/input_tokens",
            "/tokenize",
            "/api/show",
            "/cancel",
            ":cancel",
            ":fetchpredictoperation",
            "/files",
            "/uploads",
            "/uploads/*/parts",
            "/uploads/*/complete",
            "/conversations/*/items",
            "/vector_stores",
            "/cachedcontents/*",
        ],
    ),
    (Kind::Update, &["/chat/completions/*", "/conversations"]),
    (
        Kind::Unread("a batch"),
        &[
            "/batches",
            ":batchgeneratecontent",
            ":asyncbatchembedcontent",
            "/batchpredictionjobs",
            "/batch/jobs",
            "/model-invocation-job",
        ],
    ),
    (Kind::Unread("a binary stream"), &["/converse-stream", "/invoke-with-response-stream"]),
    (
        Kind::Unread("work that goes on after its response"),
        &[
            "/runs",
            "/submit_tool_outputs",
            "/fine_tuning/jobs",
            "/tuningjobs",
            "/sessions",
            "/sessions/*/events",
            "/deployments/*/run",
            "/automations/*/invocations",
            "/dreams",
            "/videos",
            "/videos/*",
            "/videos/*/remix",
            "/async-invoke",
            ":predictlongrunning",
            "/realtime/*",
            "/client_secrets",
            "/auth_tokens",
        ],
    ),
];

/// The steps after which Gemini, Bedrock and Azure name the model.
const BEFORE_MODEL: [&str; 3] = ["/models/", "/model/", "/deployments/"];

pub struct Route {
    pub kind: Kind,
    /// A server that finds the model here ignores the one in the body.
    pub model: Option<String>,
}

impl Route {
    pub fn of(request: &Request<impl Body>, is_websocket: bool) -> Self {
        let sent = request.uri().path();
        let path = String::from_utf8_lossy(&normalize_path(sent.as_bytes())).into_owned();
        let matching = ENDINGS.iter().find(|(_, ends)| ends.iter().any(|end| ends_in(&path, end)));
        let kind = match matching.map_or(Kind::Other, |(kind, _)| *kind) {
            _ if is_websocket => Kind::Unread("a WebSocket"),
            // Some servers run a model whatever the method is.
            _ if request.method() != Method::POST && request.body().is_end_stream() => Kind::Free,
            // A server may read an oddly spelt path as that of another call.
            Kind::Free | Kind::Update if !path.eq_ignore_ascii_case(sent) => Kind::Other,
            kind => kind,
        };
        Self { kind, model: model_in(&path).map(str::to_owned) }
    }
}

fn ends_in(path: &str, ending: &str) -> bool {
    let Some((before, after)) = ending.split_once("/*") else { return path.ends_with(ending) };
    let rest = path.strip_suffix(after).and_then(|rest| rest.rsplit_once('/'));
    rest.is_some_and(|(rest, _step)| rest.ends_with(before))
}

/// Bedrock's names hold colons and slashes, and Gemini's end at a colon.
fn model_in(path: &str) -> Option<&str> {
    let (step, rest) =
        BEFORE_MODEL.iter().find_map(|step| Some((*step, path.split_once(step)?.1)))?;
    let (model, _call) = match step {
        "/models/" => rest.rsplit_once(':')?,
        "/model/" => rest.rsplit_once('/')?,
        _ => rest.split_once('/')?,
    };
    Some(model)
}
