//! The parameters of a multipart form's `Content-Type` and of its parts' `Content-Disposition`.
//!
//! The `mime` crate refuses a space after a value, and multer finds a name by a case-sensitive
//! search of the whole header. Both misread what real clients send.

use percent_encoding::percent_decode_str;

/// The `name=value` pairs of a header, with names in lower case and values without their quotes.
pub(super) struct Parameters(Vec<(String, String)>);

impl Parameters {
    /// Most libraries escape a quote with a backslash (RFC 9110 §5.6.4), but browsers send a
    /// backslash as it is, even at the end of a value. So escapes hold if the header is well-formed
    /// with them.
    pub fn parse(header: &str) -> Result<Self, &'static str> {
        let pairs = split(header, true).or_else(|| split(header, false));
        pairs.map(Self).ok_or("a header has a quote that is not closed or not escaped")
    }

    /// The value of the parameter whose name in lower case is `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// The decoded value of `name` or `filename`. .NET and some Python clients put one that is not
    /// ASCII in `filename*` (RFC 8187).
    pub fn decoded(&self, name: &str) -> Result<Option<String>, &'static str> {
        let Some(extended) = self.get(&format!("{name}*")) else {
            let plain = self.get(name);
            if plain.is_none() && self.0.iter().any(|it| it.0.starts_with(&format!("{name}*"))) {
                return Err("a name is sent in pieces (RFC 2231); send it whole");
            }
            // Browsers write a quote as `%22`, and leave a percent sign as it is. Their `%0D` and
            // `%0A` are not decoded, so that no name holds a line break.
            return Ok(plain.map(|value| value.replace("%22", "\"")));
        };
        // The character set and the language come first, as in `utf-8'en'name`.
        let encoded = extended.splitn(3, '\'').nth(2).unwrap_or(extended);
        let value = percent_decode_str(encoded).decode_utf8().map_err(|_| "a name is not UTF-8")?;
        if value.contains(char::is_control) {
            return Err("a name holds a control character");
        }
        Ok(Some(value.into()))
    }
}

/// Skips what has no `=`, such as the `form-data` at the start.
fn split(mut rest: &str, has_escapes: bool) -> Option<Vec<(String, String)>> {
    let mut pairs = Vec::new();
    while let Some((before, after)) = rest.split_once('=') {
        let name = before.rsplit(';').next().unwrap_or_default().trim_ascii().to_ascii_lowercase();
        let value;
        (value, rest) = match after.trim_ascii_start().strip_prefix('"') {
            Some(quoted) => unquote(quoted, has_escapes)?,
            None => {
                let (token, rest) = after.split_once(';').unwrap_or((after, ""));
                (token.trim_ascii().to_owned(), rest)
            }
        };
        pairs.push((name, value));
    }
    Some(pairs)
}

/// Splits the text after an opening quote into the value and the parameters that follow it.
fn unquote(text: &str, has_escapes: bool) -> Option<(String, &str)> {
    let (mut value, mut chars) = (String::new(), text.chars());
    loop {
        match chars.next()? {
            '"' => break,
            // Any other backslash stays, since it may be part of a Windows path.
            '\\' if has_escapes && chars.as_str().starts_with(['"', '\\']) => {
                value.extend(chars.next());
            }
            other => value.push(other),
        }
    }
    let rest = chars.as_str().trim_ascii_start();
    (rest.is_empty() || rest.starts_with(';')).then_some((value, rest))
}
