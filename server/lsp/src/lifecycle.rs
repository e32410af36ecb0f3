//! Corrects tower-lsp's handling of `shutdown` and `exit`.

use std::task::{Context, Poll};

use tower_lsp::jsonrpc::Request;
use tower_service::Service;

/// Wraps the service, and sees every request first.
pub(crate) struct Lifecycle<S> {
    inner: S,
    was_shut_down: bool,
}

impl<S> Lifecycle<S> {
    pub(crate) fn new(inner: S) -> Self {
        Self {
            inner,
            was_shut_down: false,
        }
    }
}

impl<S: Service<Request>> Service<Request> for Lifecycle<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> S::Future {
        match (request.method(), request.id()) {
            // The process exits at once, because tower-lsp would keep running for as long as
            // standard input stays open.
            ("exit", _) => std::process::exit(i32::from(!self.was_shut_down)),
            // Eglot sends `"params": null`, which tower-lsp refuses.
            ("shutdown", Some(id)) => {
                self.was_shut_down = true;
                self.inner
                    .call(Request::build("shutdown").id(id.clone()).finish())
            }
            _ => self.inner.call(request),
        }
    }
}
