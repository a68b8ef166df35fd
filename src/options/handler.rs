//! An async function of the user's, as options hold it.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::context::CallContext;

type Function<In, Out> = dyn Fn(In, CallContext) -> BoxFuture<'static, Out> + Send + Sync;

/// The wrapper keeps options `UnwindSafe`, as they are without the feature.
pub(crate) struct Handler<In, Out>(AssertUnwindSafe<Arc<Function<In, Out>>>);

impl<In, Out> Handler<In, Out> {
    pub(super) fn new<F>(f: impl Fn(In, CallContext) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Out> + Send + 'static,
    {
        Self(AssertUnwindSafe(Arc::new(move |input, context| {
            f(input, context).boxed()
        })))
    }

    /// None of the user's code runs before the future is polled.
    pub(crate) async fn call(self, input: In, context: CallContext) -> Out {
        (self.0.0)(input, context).await
    }
}

impl<In, Out> Clone for Handler<In, Out> {
    fn clone(&self) -> Self {
        Self(AssertUnwindSafe(self.0.0.clone()))
    }
}

impl<In, Out> fmt::Debug for Handler<In, Out> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler").finish_non_exhaustive()
    }
}
