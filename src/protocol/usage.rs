use std::iter::Sum;
use std::ops::{Add, AddAssign};

use serde::{Deserialize, Serialize};

/// Token counts. Addition saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Usage {
    /// Tokens sent to the model, cached ones included.
    #[serde(alias = "input_tokens")]
    pub input_tokens: u64,
    /// The part of the input that was read from the cache.
    #[serde(alias = "cached_input_tokens", default)]
    pub cached_input_tokens: u64,
    /// The part of the input that was written to the cache. Zero on CLIs that do not report it.
    #[serde(alias = "cache_write_input_tokens", default)]
    pub cache_write_input_tokens: u64,
    /// Tokens that the model produced, reasoning included.
    #[serde(alias = "output_tokens")]
    pub output_tokens: u64,
    /// The part of the output spent on reasoning. Zero on CLIs that do not report it.
    #[serde(alias = "reasoning_output_tokens", default)]
    pub reasoning_output_tokens: u64,
}

impl Usage {
    pub(crate) const NONE: Self = Self {
        input_tokens: 0,
        cached_input_tokens: 0,
        cache_write_input_tokens: 0,
        output_tokens: 0,
        reasoning_output_tokens: 0,
    };

    /// That many input and output tokens, with every other count zero.
    pub fn new(input_tokens: u64, output_tokens: u64) -> Self {
        Self {
            input_tokens,
            output_tokens,
            ..Self::default()
        }
    }

    /// Input plus output: what a token budget counts.
    pub fn total_tokens(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }

    /// What was used since `earlier`, or `None` if any count went down.
    pub fn checked_sub(self, earlier: Self) -> Option<Self> {
        let difference = self.saturating_sub(earlier);
        (difference + earlier == self).then_some(difference)
    }

    pub(crate) fn saturating_sub(self, other: Self) -> Self {
        self.combine(other, u64::saturating_sub)
    }

    fn combine(self, other: Self, op: fn(u64, u64) -> u64) -> Self {
        Self {
            input_tokens: op(self.input_tokens, other.input_tokens),
            cached_input_tokens: op(self.cached_input_tokens, other.cached_input_tokens),
            cache_write_input_tokens: op(
                self.cache_write_input_tokens,
                other.cache_write_input_tokens,
            ),
            output_tokens: op(self.output_tokens, other.output_tokens),
            reasoning_output_tokens: op(
                self.reasoning_output_tokens,
                other.reasoning_output_tokens,
            ),
        }
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Usage {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// How full the model's context is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct ContextUsage {
    /// The tokens that the conversation takes up now.
    pub tokens: u64,
    /// How many fit, if the CLI knows that for the model.
    pub window: Option<u64>,
}
