//! Usage: server PROVIDER_URL KEY PORT
//!
//! An agent on the official Rust SDK that checks a key, keeps its latest tasks
//! in memory and asks a provider for each answer.

use std::sync::Arc;

use a2a::{A2AError, Artifact, Message, Part, StreamResponse, Task, TaskState, TaskStatus};
use a2a_server::jsonrpc::jsonrpc_router;
use a2a_server::{AgentExecutor, DefaultRequestHandler, ExecutorContext, InMemoryTaskStore};
use axum::extract::{Request, State};
use axum::http::{header, StatusCode};
use axum::serve::ListenerExt;
use futures::stream::{self, BoxStream, StreamExt};
use serde::{Deserialize, Serialize};

/// Without a limit, a run with large prompts would take gigabytes.
const KEPT_TASKS: usize = 10_000;

type Events = BoxStream<'static, Result<StreamResponse, A2AError>>;

#[derive(Serialize, Deserialize)]
struct ChatMessage<Text> {
    role: Text,
    content: Text,
}

#[derive(Serialize)]
struct Chat<'a> {
    model: &'a str,
    messages: [ChatMessage<&'a str>; 1],
}

#[derive(Deserialize)]
struct Choice {
    message: ChatMessage<String>,
}

#[derive(Deserialize)]
struct Completion {
    choices: [Choice; 1],
}

#[derive(Clone)]
struct Executor {
    client: reqwest::Client,
    provider: reqwest::Url,
}

impl Executor {
    async fn ask(self, content: &str) -> reqwest::Result<String> {
        let chat = Chat {
            model: "auto",
            messages: [ChatMessage {
                role: "user",
                content,
            }],
        };
        let reply = self.client.post(self.provider).json(&chat).send().await?;
        let [choice] = reply.json::<Completion>().await?.choices;
        Ok(choice.message.content)
    }

    /// The SDK copies the task for each event, so one final event costs least.
    async fn run(self, context: ExecutorContext) -> Result<StreamResponse, A2AError> {
        let prompt = context.message.as_ref().and_then(Message::text);
        let answer = self.ask(prompt.unwrap_or_default()).await;
        let answer = answer.map_err(|error| A2AError::internal(error.to_string()))?;

        Ok(StreamResponse::Task(Task {
            id: context.task_id,
            context_id: context.context_id,
            status: TaskStatus {
                state: TaskState::Completed,
                message: None,
                timestamp: None,
            },
            artifacts: Some(vec![Artifact {
                artifact_id: "answer".into(),
                name: None,
                description: None,
                parts: vec![Part::text(answer)],
                metadata: None,
                extensions: None,
            }]),
            history: context.message.map(|message| vec![message]),
            metadata: None,
        }))
    }
}

impl AgentExecutor for Executor {
    fn execute(&self, context: ExecutorContext) -> Events {
        stream::once(self.clone().run(context)).boxed()
    }

    fn cancel(&self, _: ExecutorContext) -> Events {
        stream::empty().boxed()
    }
}

async fn check_key(
    State(bearer): State<Arc<str>>,
    request: Request,
) -> Result<Request, StatusCode> {
    match request.headers().get(header::AUTHORIZATION) {
        Some(value) if *value == *bearer => Ok(request),
        _ => Err(StatusCode::UNAUTHORIZED),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [provider, key, port]: [String; 3] = Vec::from_iter(std::env::args().skip(1))
        .try_into()
        .map_err(|_| "usage: server PROVIDER_URL KEY PORT")?;

    let executor = Executor {
        client: reqwest::Client::builder().no_proxy().build()?,
        provider: provider.parse()?,
    };
    let store = InMemoryTaskStore::new().with_terminal_task_limit(KEPT_TASKS);
    let handler = Arc::new(DefaultRequestHandler::new(executor, store));
    let bearer: Arc<str> = format!("Bearer {key}").into();
    let router = axum::Router::new()
        .nest("/a2a", jsonrpc_router(handler))
        .layer(axum::middleware::map_request_with_state(bearer, check_key));

    let listener = tokio::net::TcpListener::bind(format!("127.0.0.1:{port}")).await?;
    let listener = listener.tap_io(|stream| stream.set_nodelay(true).expect("TCP_NODELAY"));
    Ok(axum::serve(listener, router).await?)
}
