//! No damaged file makes a parser panic: each is refused, or gives something that can be used.
//!
//! `EGGSHAPE_FUZZ=0..1000000 cargo test fuzz::onnx -- --nocapture` tries other seeds.

use std::path::{Path, PathBuf};

use eggshape::{Graph, Loader, Optimizer, Result, Rules};

use crate::support::{Random, Scratch, caught, data, seeds};
use crate::wire::{self, Field};

const NUMBERS: [i64; 14] = [
    0,
    1,
    2,
    3,
    -1,
    -2,
    7,
    33,
    65,
    1 << 31,
    -(1 << 31),
    1 << 40,
    i64::MAX,
    i64::MIN,
];
const ODD_WORDS: [&str; 14] = [
    "(",
    ")",
    "\"",
    "\\",
    "\0",
    "é",
    "nan",
    "-inf",
    "1e999",
    "0.5",
    "none",
    "null",
    "(list)",
    "99999999999999999999",
];

/// Runs `attempt` for each seed. Both refusals and successes must occur, or the damage is of no use.
fn fuzz(count: u64, mut attempt: impl FnMut(&mut Random) -> Result<()>) {
    let (mut accepted, mut refused, mut panics) = (0, 0, 0);
    for seed in seeds("EGGSHAPE_FUZZ", count) {
        match caught(|| attempt(&mut Random(seed))) {
            Ok(Ok(())) => accepted += 1,
            Ok(Err(_)) => refused += 1,
            Err(panic) => {
                println!("seed {seed}: {panic}");
                panics += 1;
            }
        }
        println!("done {seed}");
    }
    assert!(
        panics == 0 && accepted > 0 && refused > 0,
        "{panics} panics, {accepted} accepted, {refused} refused"
    );
}

/// The files of up to 16 KB under `folder` whose names end so, in a fixed order.
fn samples(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    paths.sort();
    let is_wanted = |path: &PathBuf| {
        path.to_string_lossy().ends_with(ending)
            && (ending == ".rules" || path.metadata().unwrap().len() <= 16 << 10)
    };
    paths
        .into_iter()
        .flat_map(|path| {
            if path.is_dir() {
                samples(&path, ending)
            } else {
                vec![path]
            }
        })
        .filter(is_wanted)
        .collect()
}

/// Replaces, drops, repeats or moves a few words or runs of words.
fn damage(text: &str, random: &mut Random) -> String {
    let is_word = |c: char| c.is_alphanumeric() || "?-_.%".contains(c);
    let (mut tokens, mut rest) = (Vec::new(), text);
    while let Some(first) = rest.chars().next() {
        let (token, after) = rest.split_at(
            rest.find(|c| !is_word(c))
                .unwrap_or(rest.len())
                .max(first.len_utf8()),
        );
        tokens.push(token.to_owned());
        rest = after;
    }
    let words: Vec<_> = (0..tokens.len())
        .filter(|&at| tokens[at].starts_with(is_word))
        .collect();
    let numbers: Vec<_> = words
        .iter()
        .copied()
        .filter(|&at| tokens[at].parse::<f64>().is_ok())
        .collect();
    for _ in 0..random.pick(&[1, 1, 1, 2, 4]) {
        let (at, word) = (random.below(tokens.len()), random.pick(&words));
        let end = tokens.len().min(at + 1 + random.below(12));
        match random.below(12) {
            0..4 if !numbers.is_empty() => {
                tokens[random.pick(&numbers)] = random.pick(&NUMBERS).to_string()
            }
            0..7 => tokens[word] = tokens[random.pick(&words)].clone(),
            7 => tokens[word] = random.pick(&ODD_WORDS).into(),
            8 => tokens[word].clear(),
            9 => tokens[at..end].iter_mut().for_each(String::clear),
            10 => tokens[word] = tokens[at..end].concat(),
            _ => tokens[at] = tokens[at..end].concat().repeat(random.pick(&[2, 3, 100])),
        }
    }
    tokens.concat()
}

fn damage_fields(fields: &mut Vec<Field>, random: &mut Random, texts: &[Vec<u8>]) {
    fn weight(field: &Field) -> usize {
        if let Field::Message(_, inner) = field {
            1 + inner.iter().map(weight).sum::<usize>()
        } else {
            1
        }
    }
    let mut lot = random.below(fields.iter().map(weight).sum::<usize>().max(1));
    let Some(at) = fields.iter().position(|field| {
        lot.checked_sub(weight(field))
            .map(|rest| lot = rest)
            .is_none()
    }) else {
        return;
    };
    match (&mut fields[at], random.below(8)) {
        (Field::Message(_, inner), _) if lot > 0 => damage_fields(inner, random, texts),
        (_, 0) | (Field::Message(..), 1..4) => drop(fields.remove(at)),
        (_, 1) | (Field::Message(..), _) => fields.insert(at, fields[at].clone()),
        (Field::Number(_, number), 2..4) => *number = random.below(28) as u64,
        (Field::Number(_, number), _) => *number = random.pick(&NUMBERS) as u64,
        (Field::Bytes(_, bytes), _) if bytes.iter().all(u8::is_ascii_graphic) => {
            *bytes = random.pick(texts)
        }
        (Field::Bytes(_, bytes) | Field::Fixed(_, bytes), _) => {
            let start = 8 * random.below(bytes.len().div_ceil(8));
            bytes[start..]
                .iter_mut()
                .zip(random.pick(&NUMBERS).to_le_bytes())
                .for_each(|(old, new)| *old = new);
        }
    }
}

fn texts_in(fields: &[Field]) -> Vec<Vec<u8>> {
    let texts = fields.iter().flat_map(|field| match field {
        Field::Message(_, inner) => texts_in(inner),
        Field::Bytes(_, bytes) if bytes.iter().all(u8::is_ascii_graphic) => vec![bytes.clone()],
        _ => Vec::new(),
    });
    texts.chain([Vec::new()]).collect()
}

fn exercise(graph: &Graph) -> Result<()> {
    let text = graph.to_string();
    if let Err(error) = Graph::parse(&text) {
        // A size may be computed in more steps than the text form lets parentheses nest.
        // Once later constraints have fixed its sizes, a graph may also show that it can never run.
        let causes = ["nested more than", "too large", "overflows", "out of range"];
        assert!(
            causes.iter().any(|cause| error.to_string().contains(cause)),
            "its own text is refused: {error}\n{text}"
        );
    }
    Optimizer::new().optimize(graph).map(drop)
}

#[test]
fn rules() {
    let files = samples(
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("rules"),
        ".rules",
    );
    let texts: Vec<_> = files
        .iter()
        .map(|path| std::fs::read_to_string(path).unwrap())
        .collect();
    let forms: Vec<_> = texts
        .iter()
        .flat_map(|text| text.split("\n\n"))
        .filter(|form| form.contains("\n(") || form.starts_with('('))
        .collect();
    fuzz(500, |random| {
        let rules = Rules::builtin().with_text("a.rules", &damage(random.pick(&forms), random))?;
        // Checking applies the rule, which reaches the evaluator too.
        let findings = if random.one_in(20) { 1 } else { 0 };
        rules.check().take(findings).for_each(drop);
        Ok(())
    });
}

#[test]
fn text_form() {
    let (scratch, stored) = (
        Scratch::new(),
        std::fs::read_to_string(data("graphs/version-1.graph")).unwrap(),
    );
    std::fs::copy(
        data("graphs/version-1.data"),
        scratch.path("version-1.data"),
    )
    .unwrap();
    fuzz(400, |random| {
        let made = crate::random::sample(random.bits()).filter(|_| !random.one_in(4));
        let lines = made.unwrap_or(stored.clone());
        let text: Vec<_> = lines
            .lines()
            .filter_map(|line| line.split(';').next())
            .collect();
        exercise(&Graph::load(
            scratch.write("a.graph", damage(&text.join("\n"), random)),
        )?)
    });
}

#[test]
fn assumptions() {
    let graph =
        "(graph 1) (input x f32 a b) (input y f32 c 1) (let z (flatten (add x y) 0 1)) (output z)";
    let conditions = [
        "a == b + c and b % 32 == 0",
        "min(a, 512) * (b - 1) <= max(c // 2, 3) or a != 1",
        "1 <= broadcast(a, c) < 4 * -(b - 70)",
        "a * b // (c + 1) % 5 > 2 and 3 * a == 2 * c",
    ];
    fuzz(1000, |random| {
        let [first, second] = [(); 2].map(|()| damage(random.pick(&conditions), random));
        let graph = Loader::new().assume(&first).parse(graph)?;
        let _ = (
            graph.holds(&second),
            graph.sample_inputs(&[("a", 2), ("b", 2), ("c", 2)], 0),
        );
        exercise(&graph)
    });
}

#[test]
fn paddle() {
    let programs = samples(&data("paddle"), ".json");
    fuzz(400, |random| {
        let (scratch, program) = (Scratch::new(), random.pick(&programs));
        let mut text = std::fs::read_to_string(&program).unwrap();
        let mut weights = std::fs::read(program.with_extension("pdiparams")).unwrap_or_default();
        if !weights.is_empty() && random.one_in(3) {
            let at = random.below(weights.len().min(80));
            weights[at] = random.bits() as u8;
        } else {
            text = damage(&text, random);
        }
        scratch.write("a.pdiparams", weights);
        exercise(&Graph::load(scratch.write("a.json", text))?)
    });
}

/// `EGGSHAPE_FUZZ_MODELS` may name another folder of models to start from.
#[test]
fn onnx() {
    let folder = std::env::var_os("EGGSHAPE_FUZZ_MODELS").map_or_else(|| data(""), PathBuf::from);
    let (models, scratch) = (samples(&folder, ".onnx"), Scratch::new());
    fuzz(500, |random| {
        let mut fields = wire::decode(&std::fs::read(random.pick(&models)).unwrap()).unwrap();
        let texts = texts_in(&fields);
        (0..random.pick(&[1, 1, 2, 3])).for_each(|_| damage_fields(&mut fields, random, &texts));
        let mut bytes = wire::encode(&fields);
        if !bytes.is_empty() && random.one_in(10) {
            let at = random.below(bytes.len());
            bytes[at] = random.bits() as u8;
        }
        exercise(&Graph::load(scratch.write("a.onnx", bytes))?)
    });
}
