//! The examples in the manual's pages on shapes and on the text form.

use eggshape::{Graph, Loader};

use crate::support::Scratch;

const SHAPES: &str = include_str!("../../docs/shapes.md");

/// The contents of the code blocks of one language.
pub fn blocks<'a>(page: &'a str, language: &str) -> Vec<&'a str> {
    page.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language))
        .collect()
}

#[test]
fn each_question_on_sizes_gets_the_listed_answer() {
    let rows = SHAPES.lines().map(|line| {
        line.split('|')
            .map(|cell| cell.trim_matches([' ', '`']))
            .collect()
    });
    let rows: Vec<Vec<_>> = rows
        .filter(|row: &Vec<_>| row.len() == 6 && row[2].contains('='))
        .collect();
    let ask = |row: &Vec<&str>| {
        let loader = if row[1].is_empty() {
            Loader::new()
        } else {
            Loader::new().assume(row[1])
        };
        let graph = loader
            .parse("(graph 1) (input x f32 a b c d e) (output x)")
            .unwrap();
        format!("{}: {:?}", row[2], graph.holds(row[2]).unwrap())
    };
    let listed: Vec<_> = rows
        .iter()
        .map(|row| format!("{}: {}", row[2], row[3]))
        .collect();
    assert_eq!(rows.iter().map(ask).collect::<Vec<_>>(), listed);
    assert_eq!(rows.len(), 18);
}

#[test]
fn the_commands_on_shapes_print_what_is_shown() {
    let (scratch, shown) = (Scratch::new(), blocks(SHAPES, "console").concat());
    let commands: Vec<_> = shown
        .split("\n$ ")
        .filter_map(|part| part.split_once('\n'))
        .collect();
    let [(_, graph), (_, table), (_, error)] = commands[..] else {
        panic!("{commands:?}")
    };
    scratch.write("tokens.graph", graph);
    assert_eq!(
        scratch.eggshape(&["shapes", "tokens.graph"]).success(),
        table
    );
    assert_eq!(
        scratch
            .eggshape(&["shapes", "tokens.graph", "--assume", "seq > 512"])
            .refusal(),
        error
    );
}

#[test]
fn the_graphs_have_the_types_that_their_ops_imply() {
    let output = |text| {
        Graph::parse(text)
            .unwrap()
            .outputs()
            .next()
            .unwrap()
            .1
            .unwrap()
            .to_string()
    };
    let types: Vec<_> = blocks(include_str!("../../docs/graphs.md"), "lisp")
        .into_iter()
        .map(output)
        .collect();
    assert_eq!(types, ["f32[2*N]", "f32[_0, 4]", "f32[_0, 4]"]);
}
