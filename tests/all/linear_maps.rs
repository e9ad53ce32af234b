//! Layers that are merged or moved, where that is less arithmetic, and left alone where it is more.

use eggshape::{Graph, Optimizer};

/// `(let NAME (const ...))`, of small numbers that differ from those of other names.
fn constant(name: &str, shape: &[usize]) -> String {
    let seed: usize = name.bytes().map(usize::from).sum();
    let value = |at: usize| ((at * 37 + seed * 11) % 101) as f32 / 400.0 - 0.12;
    let values: Vec<String> = (0..shape.iter().product())
        .map(|at| format!("{:?}", value(at)))
        .collect();
    let sizes: Vec<String> = shape.iter().map(usize::to_string).collect();
    format!(
        "(let {name} (const f32 (list {}) (list {})))",
        sizes.join(" "),
        values.join(" ")
    )
}

fn conv(x: &str, weights: &str, pad: usize) -> String {
    format!("(conv {x} {weights} (list 1 1) (list {pad} {pad} {pad} {pad}) (list 1 1) 1)")
}

/// The optimized graph of `y`, which must give what the graph as written gives.
#[track_caller]
fn optimized(shape: &str, constants: &[(&str, &[usize])], y: &str) -> Graph {
    let mut text = format!("(graph 1) (input x f32 {shape})");
    for (name, shape) in constants {
        text += &constant(name, shape);
    }
    let graph = Graph::parse(&format!("{text} (let y {y}) (output y)")).unwrap();
    let (result, _) = Optimizer::new().optimize(&graph).unwrap();
    assert_eq!(graph.compare(&result).unwrap().difference, None, "{y}");
    result
}

/// How many products and convolutions a graph has.
fn layers(graph: &Graph) -> usize {
    let is_layer = |op: &str| op.ends_with("conv") || op == "linear" || op == "matmul";
    let counts = graph.op_counts().into_iter();
    counts
        .filter(|(op, _)| is_layer(op))
        .map(|(_, count)| count)
        .sum()
}

#[test]
fn the_three_branches_of_a_repvgg_block_are_one_convolution() {
    let channels: &[usize] = &[8, 1, 1];
    let constants = [
        ("wide", &[8, 8, 3, 3][..]),
        ("narrow", &[8, 8, 1, 1]),
        ("a", channels),
        ("b", channels),
        ("scale", channels),
    ];
    let wide = conv("x", "wide", 1);
    let narrow = conv("x", "narrow", 0);
    let y = format!("(relu (add (add (add {wide} a) (add {narrow} b)) (mul x scale)))");
    let result = optimized("N 8 12 12", &constants, &y);
    assert_eq!(layers(&result), 1, "{:?}", result.op_counts());
}

#[test]
fn a_low_rank_update_goes_into_the_weights_but_a_bottleneck_stays() {
    let constants = [("w", &[64, 64][..]), ("down", &[64, 4]), ("up", &[4, 64])];
    let update = "(matmul (matmul x down) up)";
    let adapted = format!("(add (matmul x w) (mul {update} 2))");
    assert_eq!(layers(&optimized("N 50 64", &constants, &adapted)), 1);
    assert_eq!(layers(&optimized("N 50 64", &constants, update)), 2);
}

#[test]
fn branches_of_one_window_that_are_joined_are_one_convolution() {
    let constants = [
        ("v", &[8, 4, 3, 3][..]),
        ("w", &[8, 4, 3, 3]),
        ("a", &[8, 1, 1]),
        ("b", &[8, 1, 1]),
    ];
    let first = conv("x", "v", 1);
    let second = conv("x", "w", 1);
    let y = format!("(concat (list (relu (add {first} a)) (relu (add {second} b))) 1)");
    assert_eq!(layers(&optimized("N 4 12 12", &constants, &y)), 1);
}

#[test]
fn channels_are_mixed_before_an_image_is_enlarged() {
    let repeated = "(expand (reshape x (list N 16 6 1 6 1)) (list N 16 6 4 6 4))";
    let y = conv(&format!("(reshape {repeated} (list N 16 24 24))"), "w", 0);
    let result = optimized("N 16 6 6", &[("w", &[4, 16, 1, 1])], &y).to_string();
    let product = result.lines().find(|line| line.contains("(linear"));
    assert!(product.unwrap().ends_with("f32[N, 6, 6, 4]"), "{result}");
}
