//! What all items have in common, written once.

/// Declares `Item` from one table of wire names and structs.
macro_rules! items {
    ($($(#[$doc:meta])* $wire:literal => $variant:ident($payload:ty),)*) => {
        /// Something that the agent said or did.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(tag = "type", rename_all = "kebab-case")]
        #[non_exhaustive]
        pub enum Item {
            $($(#[$doc])* $variant($payload),)*
            /// An item of a type that this version does not know.
            #[serde(rename = "unknown-item")]
            Unknown(UnknownItem),
        }

        impl Item {
            /// The id that an item's start, updates and completion share. Ids repeat from one
            /// attempt to the next. Empty for an unknown item that has none.
            pub fn id(&self) -> &str {
                match self {
                    $(Self::$variant(item) => &item.id,)*
                    Self::Unknown(item) => item.raw["id"].as_str().unwrap_or_default(),
                }
            }

            pub(crate) fn is_known(wire_type: &str) -> bool {
                matches!(wire_type, $($wire)|*)
            }

            /// Builds a known item from the fields that remain once its first `id` and `type` are
            /// taken.
            pub(crate) fn from_wire<'de, D: Deserializer<'de>>(
                wire_type: &str,
                id: String,
                rest: D,
            ) -> Result<Self, D::Error> {
                match wire_type {
                    $($wire => {
                        let mut item = <$payload>::deserialize(rest)?;
                        item.extra.remove("type");
                        let second_id = mem::replace(&mut item.id, id);
                        Ok(Self::$variant(item).with_second_id(second_id))
                    })*
                    _ => Err(serde::de::Error::custom("unknown item type")),
                }
            }
        }
    };
}

/// Declares a struct that reads the wire and the normalized form alike, and keeps unknown fields.
macro_rules! record {
    ($(#[$doc:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        #[non_exhaustive]
        pub struct $name {
            $($fields)*
            /// Fields that this version does not know, as they came.
            #[serde(flatten)]
            pub extra: Map<String, Value>,
        }
    };
}

/// Declares a `record!` that has an id.
macro_rules! item {
    ($(#[$doc:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        record! {
            $(#[$doc])*
            pub struct $name {
                /// See [`Item::id`].
                #[serde(default)]
                pub id: String,
                $($fields)*
            }
        }
    };
}

pub(super) use {item, items, record};
