use std::path::Path;

use crate::{DType, Dim, Graph, Loader, Rules, Tensor};

fn stored() -> Graph {
    Graph::load(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/graphs/version-1.graph"))
        .unwrap()
}

fn parse(body: &str) -> crate::Result<Graph> {
    Graph::parse(&format!("(graph 1)\n{body}"))
}

#[test]
fn a_file_of_version_1_means_what_it_did() {
    let graph = stored();
    let x = Tensor::new(&[1, 4], vec![1f32, 2., 3., 4.]).unwrap();
    let outputs = graph
        .evaluate([("x", x), ("N", Tensor::vector(vec![7i64, 8]))])
        .unwrap();
    let shown: Vec<_> = outputs.iter().map(Tensor::to_string).collect();
    let wanted = [
        "f32[4] {8.5, 0.0, 7.0, 8.0}",
        "f32[1, 4] {1.0, 2.0, 3.0, 4.0}",
        "f32[1, 4] {1.0, 2.0, 3.0, 4.0}",
        "f32[2] {NaN, -0.0}",
        "c64[2] {1.0-2.0i, 3.0+0.0i}",
        "u64[] {18446744073709551615}",
    ];
    assert_eq!(shown, wanted);
    assert_eq!(outputs[3].bytes()[..4], 0x7fc0_0001u32.to_le_bytes());
    let types: Vec<_> = graph
        .tensors()
        .filter_map(|(name, ty)| Some(format!("{name}: {}", ty?)))
        .collect();
    assert!(
        types.contains(&"rows: f32[4*_0]".into()) && types.contains(&"%1: f32[N, 2]".into()),
        "{types:?}"
    );
}

#[test]
fn printing_keeps_everything() {
    let text = stored().to_string();
    assert_eq!(Graph::parse(&text).unwrap().to_string(), text);
    let lines = [
        r#"(input "scale \"ü\"/0" f32 (default (const f32 (list) (list 2.0))))"#,
        r#"(assume "N == 1 or N % 2 == 0" (from "the author"))"#,
        r#"(let %2 (matmul %1 w) (label "fc 1"))  ; f32[N, 2]"#,
        r#"(let %3 (add %2 0.5))  ; f32[N, 2]"#,
        r#"(let "%1" hidden)"#,
        r#"(let odd (const f32 (list 2) (bytes "0100c07f00000080")))"#,
        r#"(vendor.Same x none (:mode "a\tb") (:sizes (list 1 2.5))) (version 3) (means %"#,
        r#"("my domain.Branch" anything x (:body (bytes "0a00")) (":odd key" (const f16 (list) (list -inf))))"#,
        r#"(outputs 3) (captures "x") (instance 7) (label "branch"))"#,
        "(type f32 _0 4))\n(assume \"_0 <= N\"",
        "(type f32 none))",
        r#"(envelope (bytes "0808"))"#,
    ];
    lines
        .iter()
        .for_each(|line| assert!(text.contains(line), "{line} is not in\n{text}"));
}

#[test]
fn constants_of_every_dtype_keep_their_bits() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), crate::random::Random::new(1));
    let path = folder.path().join("a \"b\" é.graph");
    for (dtype, count) in DType::ALL
        .into_iter()
        .flat_map(|dtype| [0, 1, 9, 256, 257].map(|count| (dtype, count)))
    {
        let bytes = (0..count * dtype.size())
            .map(|_| random.bits() as u8)
            .collect();
        let data = Tensor::from_bytes(dtype, &[count], bytes).unwrap();
        let mut builder = crate::Builder::new();
        let constant = builder.constant(data.clone()).unwrap();
        builder.output("y", constant).unwrap();
        let graph = builder.finish().unwrap();
        graph.save(&path).unwrap();
        for copy in [
            Graph::load(&path).unwrap(),
            Graph::parse(&graph.to_string()).unwrap(),
        ] {
            assert_eq!(copy.evaluate::<&str>([]).unwrap()[0], data);
        }
        // The side file of the round before is gone.
        let side_files = folder.path().read_dir().unwrap().count() - 1;
        match count {
            257 => assert_eq!(side_files, 1),
            256 => assert!(side_files <= 1),
            _ => assert_eq!(side_files, 0),
        }
    }
}

#[test]
fn a_bare_number_is_written_only_where_it_reads_back() {
    let cases = [
        ("(add x (const f32 (list) (list 0.1)))", "(add x 0.1)"),
        (
            "(add x (const f32 (list 1) (list 1)))",
            "(add x (const f32 (list 1) (list 1.0)))",
        ),
        // Through `f64`, these digits round to the next float.
        (
            "(add x (const f32 (list) (list 7.038531e-26)))",
            "(add x (const f32 (list) (list 7.038531e-26)))",
        ),
        (
            "(gather x (const i64 (list) (list 1)) 0)",
            "(gather x (const i64 (list) (list 1)) 0)",
        ),
        (
            "(neg (const f32 (list) (list 1)))",
            "(neg (const f32 (list) (list 1.0)))",
        ),
        ("(where (is-nan x) -0.0 x)", "(where %1 -0.0 x)"),
    ];
    for (written, printed) in cases {
        let text = parse(&format!("(input x f32 3) (let y {written}) (output y)"))
            .unwrap()
            .to_string();
        assert!(
            text.contains(&format!("(let y {printed})")),
            "{written} became\n{text}"
        );
    }
}

#[test]
fn a_users_op_is_named_in_uses_and_hides_nothing_by_accident() {
    let rules = Rules::builtin()
        .with_text("mine.rules", "(op (relu ?x) => (neg ?x))")
        .unwrap();
    let run = |uses: &str| {
        let text =
            format!("(graph 1) {uses} (let y (relu (const f32 (list) (list 2)))) (output y)");
        let graph = Loader::new().rules(rules.clone()).parse(&text).unwrap();
        (
            graph.evaluate::<&str>([]).unwrap()[0].to_string(),
            Graph::parse(&graph.to_string()).is_ok(),
        )
    };
    assert_eq!(run(""), ("f32[] {2.0}".into(), true));
    assert_eq!(run("(uses relu)"), ("f32[] {-2.0}".into(), false));
}

#[test]
fn replaced_shapes_carry_into_the_ops() {
    let text =
        "(graph 1) (input x f32 N M) (input b f32 M) (let y (reshape x (list (* N M)))) (output y)";
    let graph = Loader::new()
        .input_shape("x", &[Dim::from("rows"), 3.into()])
        .parse(text)
        .unwrap();
    assert_eq!(
        graph.outputs().next().unwrap().1.unwrap().to_string(),
        "f32[3*rows]"
    );
    assert_eq!(graph.constraints()[0].check(), "M == 3");
}

#[test]
fn errors_say_where_and_why() {
    let cases = [
        (
            "(let y (relu z)) (output y)",
            "3:14: no tensor above is called `z`",
        ),
        (
            "(let y (rleu x)) (output y)",
            "3:8: unknown op `rleu`; did you mean `relu`?",
        ),
        (
            "(let y (neg y)) (output y)",
            "3:13: no tensor above is called `y`",
        ),
        ("(let x (neg x)) (output x)", "3:6: `x` is defined twice"),
        (
            "(let y (add x)) (output y)",
            "3:8: `add` takes 2 arguments (a, b), not 1",
        ),
        (
            "(let é (matmul x x)) (output é)",
            "3:8: inner dimensions differ: 3 in [2, 3], 2 in [2, 3]",
        ),
        (
            "(let y (reshape x (list n 6)))",
            "3:25: no input has a size `n`",
        ),
        (
            "(let y (const u8 (list 1) (list 256)))",
            "3:33: expected a value of u8, not `256`",
        ),
        (
            "(let y (const f32 (list 2) (list 1)))",
            "3:28: the shape has 2 elements, not 1",
        ),
        (
            "(let y (const f32 (list 2) (bytes \"00\")))",
            "3:8: f32[2] takes 8 bytes, but the data has 1",
        ),
        (
            "(let y (const f32 (list 2) (stored 0 8)))",
            "3:28: no `(data ...)` above names a side file",
        ),
        (
            "(let y (neg x) (colour 1))",
            "3:16: expected the end of the statement, not `(colour ...)`",
        ),
        (
            "(let y (neg x)) (input z f32)",
            "3:17: inputs come before all ops",
        ),
        ("(assume \"2 > 3\")", "3:9: `3 <= 1` holds at no size"),
        ("(let y (neg x)", "3:1: this `(` is never closed"),
        (
            "(let y (neg x))",
            "3:16: the text ends before its `(output ...)`",
        ),
        (
            "(output x) (output x)",
            "3:12: expected nothing after `output`",
        ),
        (
            "(outptu x)",
            "3:1: unknown statement `outptu`; did you mean `output`?",
        ),
    ];
    for (body, wanted) in cases {
        let message = parse(&format!("(input x f32 2 3)\n{body}"))
            .unwrap_err()
            .to_string();
        assert!(
            message.starts_with(&format!("<graph>:{wanted}")),
            "{body}\n{message}"
        );
    }
    let newer = Graph::parse("(graph 3) (new-thing)")
        .unwrap_err()
        .to_string();
    assert!(
        newer.starts_with("<graph>:1:8: this is version 3; this eggshape reads up to 2"),
        "{newer}"
    );
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean =
        "(graph 1)\n(input x f32 N) ; entrée\n(assume \"N > 1\")\n(let y (relu x))\n(output y)\n";
    let wanted = Graph::parse(clean).unwrap().to_string();
    let others = [
        clean.replace('\n', "\r\n"),
        clean.replace('\n', "\r"),
        clean.replace(" (", "\t("),
        format!("\u{feff}\n\n{}", clean.trim()),
    ];
    others
        .iter()
        .for_each(|text| assert_eq!(Graph::parse(text).unwrap().to_string(), wanted, "{text:?}"));
}

#[test]
fn a_drawing_keeps_names_as_text() {
    let dot =
        parse(r#"(input "a\"]\\N&lt;\n" f32 N) (let y (sum "a\"]\\N&lt;\n" (list 0))) (output y)"#)
            .unwrap()
            .to_dot();
    assert!(
        dot.contains(r#"n0 [label="a\"]\\N&amp;lt;\\n\nf32[N]", shape=ellipse];"#),
        "{dot}"
    );
    assert!(
        dot.contains(r#"n1 [label="sum\naxes = [0]\ny\nf32[1]"];"#) && dot.contains("n0 -> n1;"),
        "{dot}"
    );
}
