//! Answers of a Rust type.

mod strict;
#[cfg(feature = "app-server")]
mod tool;

use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::{Input, Result, Thread, Turn, TurnOptions};

/// The API wants an object at the root, so any other type is asked for inside this.
#[derive(Deserialize, JsonSchema)]
#[schemars(title = "Answer", description = "")]
struct Wrapped<T> {
    value: T,
}

impl Thread {
    /// Runs a turn whose answer is a `T`. Needs the `schemars` feature. Dropping the future cancels
    /// the turn.
    ///
    /// The schema, which replaces any in `options`, is made to fit the API's strict mode: every
    /// object is closed and every field required, so an `Option` comes back as `null`. A `T` that
    /// is not a struct is asked for as `{"value": …}` and unwrapped. The model writes the fields in
    /// the order in which they are declared.
    ///
    /// ```no_run
    /// # use codex_supervisor::TurnOptions;
    /// #[derive(serde::Deserialize, schemars::JsonSchema)]
    /// struct Verdict {
    ///     safe: bool,
    ///     advice: Option<String>,
    /// }
    ///
    /// # async fn example(thread: codex_supervisor::Thread) -> codex_supervisor::Result<()> {
    /// let (verdict, turn) = thread.run_typed::<Verdict>("Is this safe to merge?", TurnOptions::new()).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// As [`run`](Self::run), and:
    /// - [`InvalidSchema`](crate::ErrorKind::InvalidSchema) if `T` holds what strict mode cannot
    ///   express: a map, a tuple, a flattened enum or arbitrary JSON.
    /// - [`InvalidOutput`](crate::ErrorKind::InvalidOutput), with the text, if the answer is not a
    ///   `T`. The turn itself succeeded, and that is what subscribers see.
    pub async fn run_typed<T>(
        &self,
        input: impl Into<Input>,
        options: TurnOptions,
    ) -> Result<(T, Turn)>
    where
        T: DeserializeOwned + JsonSchema,
    {
        let form = Form::of::<T>()?;
        let turn = self.run_with(input, form.ask(options)).await?;
        Ok((form.read(&turn)?, turn))
    }
}

#[cfg(feature = "journal")]
impl crate::journal::NamedThread {
    /// As [`Thread::run_typed`], with a key as for [`run`](Self::run).
    ///
    /// # Errors
    ///
    /// Those of both. A turn whose answer is no `T` has completed, and its key keeps that answer, so ask
    /// again under another key.
    pub async fn run_typed<T>(
        &self,
        key: &str,
        input: impl Into<Input>,
        options: TurnOptions,
    ) -> crate::journal::Result<(T, Turn, crate::journal::Source)>
    where
        T: DeserializeOwned + JsonSchema,
    {
        let form = Form::of::<T>()?;
        let (turn, source) = self.run(key, input, form.ask(options)).await?;
        Ok((form.read(&turn)?, turn, source))
    }
}

/// How an answer of some type is asked for.
struct Form {
    schema: serde_json::Value,
    is_wrapped: bool,
}

impl Form {
    fn of<T: JsonSchema>() -> Result<Self> {
        let mut schema = strict::schema_for::<T>()?;
        let is_wrapped = schema["type"] != "object";
        if is_wrapped {
            schema = strict::schema_for::<Wrapped<T>>()?;
        }
        Ok(Self { schema, is_wrapped })
    }

    fn ask(&self, options: TurnOptions) -> TurnOptions {
        options.output_schema(self.schema.clone())
    }

    fn read<T: DeserializeOwned>(&self, turn: &Turn) -> Result<T> {
        if self.is_wrapped {
            turn.parse().map(|wrapped: Wrapped<T>| wrapped.value)
        } else {
            turn.parse()
        }
    }
}
