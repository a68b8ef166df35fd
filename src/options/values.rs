use std::fmt;

/// What the agent's commands may touch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SandboxMode {
    /// They may read, but not write.
    ReadOnly,
    /// They may write in the working directory and the additional directories.
    WorkspaceWrite,
    /// No sandbox.
    DangerFullAccess,
}

impl SandboxMode {
    /// The CLI's name for it.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::WorkspaceWrite => "workspace-write",
            Self::DangerFullAccess => "danger-full-access",
        }
    }

    pub(crate) fn named(name: &str) -> Option<Self> {
        let modes = [Self::ReadOnly, Self::WorkspaceWrite, Self::DangerFullAccess];
        modes.into_iter().find(|mode| mode.as_str() == name)
    }
}

impl fmt::Display for SandboxMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Declares a set of values that the CLI keeps extending, so that any string converts into it.
macro_rules! open_set {
    ($(#[$doc:meta])* pub enum $name:ident { $($variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $name {
            $(#[doc = concat!("`", $text, "`")] $variant,)*
            /// Any other value, sent as it is.
            Custom(String),
        }

        impl $name {
            /// The CLI's name for it.
            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$variant => $text,)*
                    Self::Custom(text) => text,
                }
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                match text {
                    $($text => Self::$variant,)*
                    _ => Self::Custom(text.to_owned()),
                }
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                text.as_str().into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

open_set! {
    /// How hard the model thinks.
    pub enum ReasoningEffort {
        Minimal = "minimal",
        Low = "low",
        Medium = "medium",
        High = "high",
        XHigh = "xhigh",
        Max = "max",
    }
}

open_set! {
    /// Whether, and how freshly, the model may search the web.
    pub enum WebSearchMode {
        Disabled = "disabled",
        Cached = "cached",
        Indexed = "indexed",
        Live = "live",
    }
}

open_set! {
    /// When the agent asks for approval. Each request is refused at once, unless the thread has an
    /// `on_approval` handler.
    pub enum ApprovalPolicy {
        Never = "never",
        OnRequest = "on-request",
        OnFailure = "on-failure",
    }
}

open_set! {
    /// The cyber access program that a turn runs under.
    pub enum CyberAccessProgram {
        Standard = "standard",
        DaybreakBlue = "daybreak_blue",
        DaybreakRed = "daybreak_red",
    }
}
