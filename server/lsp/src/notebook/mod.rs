//! Presents each notebook to the rest of the server as one Python document.
//!
//! A client has a document for each cell, and the engine has one text for the whole notebook. This
//! layer lies between the transport and the handlers. It turns the notebook's notifications into
//! those of a [single document](sync), moves the positions of [requests](inward) into that
//! document, and moves all places and edits that the server [sends](outward) back into the cells.
//! It works on JSON by the protocol's names for keys, so a new command needs no code here.

mod diagnostics;
mod inward;
mod outward;
mod sync;

use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures::future::{self, BoxFuture};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryFutureExt};
use serde_json::{Value, json};
use tower_lsp::jsonrpc::{Error, Id, Request, Response, Result};
use tower_lsp::{ClientSocket, Loopback};
use tower_service::Service;

use self::outward::Outward;
use self::sync::Notebooks;
use crate::state::{blocking, lock};

/// Wraps the service, or the socket through which the server speaks first.
pub(crate) struct WithNotebooks<T> {
    inner: T,
    notebooks: Arc<Mutex<Notebooks>>,
}

pub(crate) fn wrap<S>(
    service: S,
    socket: ClientSocket,
) -> (WithNotebooks<S>, WithNotebooks<ClientSocket>) {
    let notebooks = Arc::<Mutex<Notebooks>>::default();
    let service = WithNotebooks {
        inner: service,
        notebooks: notebooks.clone(),
    };
    let socket = WithNotebooks {
        inner: socket,
        notebooks,
    };
    (service, socket)
}

impl<S> Service<Request> for WithNotebooks<S>
where
    S: Service<Request, Response = Option<Response>>,
    S::Future: Send + 'static,
    S::Error: Send + 'static,
{
    type Response = Option<Response>;
    type Error = S::Error;
    type Future = BoxFuture<'static, std::result::Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<std::result::Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let (method, id, mut params) = request.into_parts();
        let mut notebooks = lock(&self.notebooks);
        if method.starts_with("notebookDocument/") {
            return match notebooks.follow(&method, params.unwrap_or_default()) {
                Some(notification) => self.inner.call(notification).boxed(),
                None => future::ok(None).boxed(),
            };
        }
        let cell = params.as_mut().and_then(|params| {
            notebooks.notice(&method, params);
            // Only requests are converted. A cell that is closed must not close its notebook.
            id.as_ref()?;
            inward::convert(&notebooks.known, params)
        });
        let offers_sync = method == "initialize" && notebooks.known.has_notebooks;
        let outward = Outward::new(notebooks.known.clone(), cell);
        let convert = move |response: Option<Response>| async move {
            let (id, mut result) = response?.into_parts();
            if offers_sync && let Ok(result) = &mut result {
                result["capabilities"]["notebookDocumentSync"] = sync::capability();
            }
            let result = match result {
                Ok(result) => converted(outward, result).await,
                error => error,
            };
            Some(Response::from_parts(id, result))
        };
        let response = self.inner.call(message(&method, id, params));
        response
            .and_then(|response| convert(response).map(Ok))
            .boxed()
    }
}

impl Loopback for WithNotebooks<ClientSocket> {
    type RequestStream = BoxStream<'static, Request>;
    type ResponseSink = <ClientSocket as Loopback>::ResponseSink;

    fn split(self) -> (Self::RequestStream, Self::ResponseSink) {
        let (requests, responses) = self.inner.split();
        let convert = move |request| for_client(self.notebooks.clone(), request);
        let requests = requests.then(convert).flat_map(stream::iter);
        (requests.boxed(), responses)
    }
}

/// The messages that the client gets for one that the server sends.
async fn for_client(notebooks: Arc<Mutex<Notebooks>>, request: Request) -> Vec<Request> {
    if request.method() == diagnostics::METHOD {
        let by_cell = diagnostics::by_cell(&mut lock(&notebooks), &request);
        return by_cell.unwrap_or_else(|| vec![request]);
    }
    let (method, id, params) = request.into_parts();
    let Some(params) = params else {
        return vec![message(&method, id, None)];
    };
    let outward = Outward::new(lock(&notebooks).known.clone(), None);
    // The server awaits an answer, so an outdated edit is sent without its content. That fails.
    let params = converted(outward, params).await.unwrap_or(json!({}));
    vec![message(&method, id, Some(params))]
}

async fn converted(mut outward: Outward, mut value: Value) -> Result<Value> {
    if !outward.applies_to(&value) {
        return Ok(value);
    }
    // A notebook that is not open has to be read.
    let converted = blocking(move || outward.convert(&mut value).map(|()| value)).await?;
    converted.ok_or_else(Error::content_modified)
}

fn message(method: &str, id: Option<Id>, params: Option<Value>) -> Request {
    let mut builder = Request::build(method.to_owned());
    if let Some(id) = id {
        builder = builder.id(id);
    }
    if let Some(params) = params {
        builder = builder.params(params);
    }
    builder.finish()
}

/// The member `key` of an object, if that member is a `T`.
fn member<T: serde::de::DeserializeOwned>(object: &Value, key: &str) -> Option<T> {
    T::deserialize(object.get(key)?).ok()
}
