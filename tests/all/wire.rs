//! Protocol buffers as trees of fields, to write ONNX files that no exporter would.

#[derive(Clone, Debug)]
pub enum Field {
    Number(u64, u64),
    Bytes(u64, Vec<u8>),
    /// Four or eight bytes.
    Fixed(u64, Vec<u8>),
    Message(u64, Vec<Field>),
}

pub fn text(tag: u64, text: &str) -> Field {
    Field::Bytes(tag, text.into())
}

pub fn encode(fields: &[Field]) -> Vec<u8> {
    let mut out = Vec::new();
    for field in fields {
        let (key, length, body) = match field {
            Field::Number(tag, number) => (tag << 3, Some(*number), Vec::new()),
            Field::Fixed(tag, bytes) => (
                tag << 3 | if bytes.len() == 4 { 5 } else { 1 },
                None,
                bytes.clone(),
            ),
            Field::Bytes(tag, bytes) => (tag << 3 | 2, Some(bytes.len() as u64), bytes.clone()),
            Field::Message(tag, fields) => {
                let body = encode(fields);
                (tag << 3 | 2, Some(body.len() as u64), body)
            }
        };
        [key]
            .into_iter()
            .chain(length)
            .for_each(|number| prost::encoding::encode_varint(number, &mut out));
        out.extend(body);
    }
    out
}

/// Takes for a message whatever reads as one and is written back the same.
pub fn decode(mut bytes: &[u8]) -> Option<Vec<Field>> {
    let mut fields = Vec::new();
    let number = |bytes: &mut &[u8]| prost::encoding::decode_varint(bytes).ok();
    while !bytes.is_empty() {
        let key = number(&mut bytes)?;
        let tag = Some(key >> 3).filter(|&tag| tag > 0)?;
        fields.push(match key & 7 {
            0 => Field::Number(tag, number(&mut bytes)?),
            1 => Field::Fixed(tag, bytes.split_off(..8)?.into()),
            5 => Field::Fixed(tag, bytes.split_off(..4)?.into()),
            2 => {
                let length = number(&mut bytes)? as usize;
                let body = bytes.split_off(..length)?;
                let inner = decode(body).filter(|inner| {
                    encode(inner) == body && !body.iter().all(u8::is_ascii_graphic)
                });
                inner.map_or_else(
                    || Field::Bytes(tag, body.into()),
                    |inner| Field::Message(tag, inner),
                )
            }
            _ => return None,
        });
    }
    Some(fields)
}
