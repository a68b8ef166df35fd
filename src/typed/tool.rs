//! Tools whose arguments are of a Rust type.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use super::strict::inlined_schema_for;
use crate::{CallContext, Tool};

impl Tool {
    /// As [`new`](Self::new), for arguments that are a struct `T`. Needs the `schemars` feature.
    ///
    /// If the model's arguments are not a `T`, it is told why, and `f` is not called.
    ///
    /// ```
    /// # use codex_supervisor::Tool;
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Sum {
    ///     terms: Vec<f64>,
    /// }
    ///
    /// let tool = Tool::typed("sum", "Adds numbers.", |sum: Sum| async move {
    ///     Ok(sum.terms.iter().sum::<f64>().to_string())
    /// });
    /// ```
    pub fn typed<T, F, Fut>(name: impl Into<String>, description: impl Into<String>, f: F) -> Self
    where
        T: DeserializeOwned + JsonSchema,
        F: Fn(T) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<String, String>> + Send + 'static,
    {
        Self::typed_with_context(name, description, move |arguments, _| f(arguments))
    }

    /// As [`typed`](Self::typed), for a function that needs to know who calls.
    pub fn typed_with_context<T, F, Fut>(
        name: impl Into<String>,
        description: impl Into<String>,
        f: F,
    ) -> Self
    where
        T: DeserializeOwned + JsonSchema,
        F: Fn(T, CallContext) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<String, String>> + Send + 'static,
    {
        let schema = inlined_schema_for::<T>();
        Self::with_context(name, description, schema, move |arguments, context| {
            let call = serde_json::from_value(arguments).map(|arguments| f(arguments, context));
            async move {
                match call {
                    Ok(call) => call.await,
                    Err(cause) => Err(format!("The arguments do not fit the schema: {cause}")),
                }
            }
        })
    }
}
