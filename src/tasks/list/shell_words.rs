//! Follows the quotes of a shell command, so that a value can be put into it as text.

#[derive(Clone, Copy)]
pub(super) enum Quoting {
    None,
    Single,
    Double,
}

impl Quoting {
    /// Quotes that are open are closed before the value, and opened again after it.
    pub(super) fn quote(self, value: &str) -> String {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte);
        if !value.is_empty() && value.bytes().all(is_plain) {
            return value.to_owned();
        }
        let open_quote = match self {
            Self::None => "",
            Self::Single => "'",
            Self::Double => "\"",
        };
        format!("{open_quote}'{}'{open_quote}", value.replace('\'', r"'\''"))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Open {
    SingleQuote,
    DoubleQuote,
    Parenthesis,
    Arithmetic,
    Backtick,
    Comment,
    /// Its end is not looked for.
    HereDocument,
}

#[derive(Default)]
pub(super) struct ShellScanner {
    /// The innermost is the last.
    open: Vec<Open>,
}

impl ShellScanner {
    /// Reads the text up to the next value. Returns `None` if no value would be safe there.
    pub(super) fn quoting_after(&mut self, text: &str) -> Option<Quoting> {
        let mut characters = text.char_indices();
        while let Some((index, character)) = characters.next() {
            let takes_escapes =
                !matches!(self.open.last(), Some(Open::SingleQuote | Open::Comment));
            if character == '\\' && takes_escapes {
                characters.next()?;
            } else {
                self.read(&text[..index], character);
            }
        }
        let is_unsafe = |open: &Open| {
            matches!(
                open,
                Open::Arithmetic | Open::Backtick | Open::Comment | Open::HereDocument
            )
        };
        if self.open.iter().any(is_unsafe) {
            return None;
        }
        Some(match self.open.last() {
            Some(Open::SingleQuote) => Quoting::Single,
            Some(Open::DoubleQuote) => Quoting::Double,
            _ => Quoting::None,
        })
    }

    fn read(&mut self, before: &str, character: char) {
        use Open::*;

        let opened = match (self.open.last(), character) {
            (Some(SingleQuote), '\'')
            | (Some(DoubleQuote), '"')
            | (Some(Parenthesis | Arithmetic), ')')
            | (Some(Backtick), '`')
            | (Some(Comment), '\n') => {
                self.open.pop();
                return;
            }
            (Some(SingleQuote | Backtick | Comment | HereDocument), _) => return,
            (_, '`') => Backtick,
            (Some(DoubleQuote), '(') if before.ends_with('$') => Parenthesis,
            (Some(DoubleQuote), _) => return,
            (_, '(') if before.ends_with("$(") => Arithmetic,
            (_, '(') => Parenthesis,
            (_, '\'') => SingleQuote,
            (_, '"') => DoubleQuote,
            (_, '#') if before.ends_with([' ', '\t', '\n', ';']) => Comment,
            (_, '<') if before.ends_with('<') => HereDocument,
            _ => return,
        };
        self.open.push(opened);
    }
}
