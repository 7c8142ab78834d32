//! A record as a line of text or of JSON. The default build has no room for a crate that writes JSON.

use std::fmt::Write;
use std::time::{SystemTime, UNIX_EPOCH};

use log::Record;
use log::kv::{self, Key, Value, VisitSource, VisitValue};

/// The value of `LAMEDUCK_LOG`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

impl LogFormat {
    /// The error says what the value should be.
    pub fn parse(value: &str) -> Result<Self, &'static str> {
        match &*value.to_ascii_lowercase() {
            "" | "text" => Ok(Self::Text),
            "json" => Ok(Self::Json),
            _ => Err("a format of logs; write text or json"),
        }
    }

    /// One line, with its line break, whatever the record holds.
    pub(super) fn line(self, time: SystemTime, record: &Record<'_>) -> String {
        let (time, level, target) = (rfc3339(time), record.level(), record.target());
        let message = record.args().to_string();
        let mut fields = Fields { format: self, text: String::new() };
        // The library's own messages say all that their fields do.
        if self == Self::Json || !target.starts_with("lameduck::") {
            let _ = record.key_values().visit(&mut fields);
        }
        let fields = fields.text;
        match self {
            Self::Text => {
                format!("[{time} {level:<5} {target}] {}{fields}\n", escape_controls(&message))
            }
            Self::Json => format!(
                "{{\"time\":\"{time}\",\"level\":\"{level}\",\"target\":{},\"message\":{}{fields}}}\n",
                json_string(target),
                json_string(&message)
            ),
        }
    }
}

/// Collects a record's key-values.
struct Fields {
    format: LogFormat,
    text: String,
}

impl<'kvs> VisitSource<'kvs> for Fields {
    fn visit_pair(&mut self, key: Key<'kvs>, value: Value<'kvs>) -> Result<(), kv::Error> {
        match (self.format, key.as_str()) {
            (LogFormat::Text, key) => write!(self.text, " {}=", escape_controls(key))?,
            // A field must not take the place of the line's own member.
            (LogFormat::Json, key @ ("time" | "level" | "target" | "message")) => {
                write!(self.text, ",\"fields.{key}\":")?;
            }
            (LogFormat::Json, key) => write!(self.text, ",{}:", json_string(key))?,
        }
        value.visit(JsonValue(&mut self.text))
    }
}

/// Appends a value as JSON, which reads well in a line of text too.
struct JsonValue<'a>(&'a mut String);

impl VisitValue<'_> for JsonValue<'_> {
    fn visit_any(&mut self, value: Value<'_>) -> Result<(), kv::Error> {
        let is_number = value.to_u64().is_some() || value.to_i64().is_some();
        if is_number || value.to_bool().is_some() || value.to_f64().is_some_and(f64::is_finite) {
            return Ok(write!(self.0, "{value}")?);
        }
        Ok(self.0.write_str(&json_string(&value.to_string()))?)
    }

    fn visit_null(&mut self) -> Result<(), kv::Error> {
        Ok(self.0.write_str("null")?)
    }
}

fn json_string(text: &str) -> String {
    format!("\"{}\"", escape_controls(&text.replace('\\', "\\\\").replace('"', "\\\"")))
}

/// Escapes whatever a reader may take for the end of a line, in a way that is valid in JSON.
fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character == '\n' {
            escaped.push_str("\\n");
        } else if character.is_control() || matches!(character, '\u{2028}' | '\u{2029}') {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// `2015-10-21T07:28:00.123Z`, from the parts of `Wed, 21 Oct 2015 07:28:00 GMT`.
fn rfc3339(time: SystemTime) -> String {
    let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    let date = httpdate::fmt_http_date(UNIX_EPOCH + since_epoch);
    let month = "JanFebMarAprMayJunJulAugSepOctNovDec".find(&date[8..11]).unwrap_or(0) / 3 + 1;
    let (year, day, clock) = (&date[12..16], &date[5..7], &date[17..25]);
    format!("{year}-{month:02}-{day}T{clock}.{:03}Z", since_epoch.subsec_millis())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_record_is_one_line_with_its_time_and_its_typed_fields() {
        let fields = [
            ("status", Value::from(200)),
            ("ms", Value::from(1.5)),
            ("ratio", Value::from(f64::NAN)),
            ("client", Value::null()),
            ("level", Value::from("7")),
        ];
        let line = |format: LogFormat| {
            let mut record = Record::builder();
            record.target("shop").key_values(&fields).args(format_args!("a\n\"b\"\\\x1b"));
            format.line(UNIX_EPOCH + Duration::from_millis(1_445_412_480_023), &record.build())
        };
        let text = r#"[2015-10-21T07:28:00.023Z INFO  shop] a\n"b"\\u001b status=200 ms=1.5 ratio="NaN" client=null level="7""#;
        assert_eq!(line(LogFormat::Text), format!("{text}\n"));
        let json = r#"{"time":"2015-10-21T07:28:00.023Z","level":"INFO","target":"shop","message":"a\n\"b\"\\\u001b","status":200,"ms":1.5,"ratio":"NaN","client":null,"fields.level":"7"}"#;
        assert_eq!(line(LogFormat::Json), format!("{json}\n"));
    }
}
