//! A second reader of HTTP/1.1, which shares no code with `http1` and stands for a strict proxy.
//! Each function takes one thing off the front of its input, or returns `None`.

pub(super) struct Head<'a> {
    /// The three parts of the first line.
    pub start: [&'a [u8]; 3],
    fields: Vec<(&'a [u8], &'a [u8])>,
}

impl<'a> Head<'a> {
    pub fn take(input: &mut &'a [u8]) -> Option<Self> {
        let start: Vec<_> = line(input)?.splitn(3, |&byte| byte == b' ').collect();
        Some(Self { start: start.try_into().ok()?, fields: fields(input)? })
    }

    pub fn values(&self, name: &str) -> Vec<String> {
        let named = self.fields.iter().filter(|(it, _)| it.eq_ignore_ascii_case(name.as_bytes()));
        named.map(|(_, value)| String::from_utf8_lossy(value).to_ascii_lowercase()).collect()
    }

    pub fn has_framing(&self) -> bool {
        !(self.values("content-length").is_empty() && self.values("transfer-encoding").is_empty())
    }

    pub fn body(&self, input: &mut &[u8]) -> Option<Vec<u8>> {
        match (&*self.values("content-length"), &*self.values("transfer-encoding")) {
            ([], []) => Some(Vec::new()),
            ([length], []) => Some(input.split_off(..number(length.as_bytes(), 10)?)?.into()),
            ([], [coding]) if coding == "chunked" => chunks(input),
            _ => None,
        }
    }
}

pub(super) fn blank_lines(input: &mut &[u8]) {
    while let Some(rest) = input.strip_prefix(b"\r\n").or(input.strip_prefix(b"\n")) {
        *input = rest;
    }
}

pub(super) fn chunks(input: &mut &[u8]) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    loop {
        match number(line(input)?.split(|&byte| byte == b';').next()?.trim_ascii_end(), 16)? {
            0 => return fields(input).map(|_| body),
            size => body.extend(input.split_off(..size)?),
        }
        *input = input.strip_prefix(b"\r\n")?;
    }
}

fn fields<'a>(input: &mut &'a [u8]) -> Option<Vec<(&'a [u8], &'a [u8])>> {
    let mut fields = Vec::new();
    while let line @ [_, ..] = line(input)? {
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        if name.is_empty() || !name.iter().all(u8::is_ascii_graphic) {
            return None;
        }
        fields.push((name, value[1..].trim_ascii()));
    }
    Some(fields)
}

fn line<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    let line = input.split_off(..input.iter().position(|byte| b"\r\n\0".contains(byte))?)?;
    *input = input.strip_prefix(b"\r\n")?;
    Some(line)
}

fn number(digits: &[u8], radix: u32) -> Option<usize> {
    let add = |number: usize, &digit: &u8| {
        number.checked_mul(radix as usize)?.checked_add(char::from(digit).to_digit(radix)? as usize)
    };
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}
