//! Recurrent cells, and the ops that find, read and write by index.

use super::cases::Inputs;

#[test]
fn usual_cells_take_a_kernel() {
    let inputs = Inputs {
        variable: "(input four f32 T B 20) (input three f32 T B 15) (input both f32 B 10) (input h f32 B 5)",
        constant: "(input w4 f32 5 20) (input w3 f32 5 15) (input peepholes f32 15) (input bias f32 5)",
        sizes: &[[3, 2], [0, 2], [2, 0], [1, 1], [9, 7]]
            .map(|[time, batch]| [("T", time), ("B", batch)]),
    };
    let [sigmoid, tanh, clipped] = [("Sigmoid", "inf"), ("Tanh", "inf"), ("Tanh", "0.5")]
        .map(|(name, clip)| format!("(list \"{name}\" 0 0 {clip})"));
    let lstm = |last, coupled| {
        format!("(lstm-states four w4 both (list {sigmoid} {tanh} {last}) peepholes {coupled})")
    };
    let gru = |first, late| format!("(gru-states three w3 h (list {first} {tanh}) bias {late})");
    inputs.check(&lstm(&tanh, false), "lstm-states");
    inputs.check(&lstm(&tanh, true), "plain:lstm-states");
    inputs.check(&lstm(&clipped, false), "plain:lstm-states");
    inputs.check(&gru(&sigmoid, true), "gru-states");
    inputs.check(&gru(&sigmoid, false), "plain:gru-states");
    inputs.check(&gru(&tanh, true), "plain:gru-states");
}

#[test]
fn elements_are_gathered_along_any_axis() {
    let inputs = Inputs {
        variable: "(input x f32 A 4 B) (input flags bool A 4 B)",
        constant: "",
        sizes: &[[3, 2], [0, 2], [1, 1], [9, 700]].map(|[a, b]| [("A", a), ("B", b)]),
    };
    let indices = "(const i64 (list 3 1) (list 3 -4 -1))";
    for term in [
        format!("(gather-elements x (expand {indices} (list A 3 B)) 1)"),
        format!(
            "(gather-elements (transpose flags (list 2 0 1)) (expand (reshape {indices} (list 3)) (list B A 3)) 2)"
        ),
    ] {
        inputs.check(&term, "gather-elements");
    }
}

#[test]
fn searches_scatters_and_running_sums_take_kernels() {
    let inputs = Inputs {
        variable: "(input x f32 A 4 B) (input flags bool A 4 B) (input counts i64 A 4 B)
                   (input boxes f32 A B 4) (input updates f32 A 3 B)",
        constant: "",
        sizes: &[[3, 2], [0, 2], [2, 0], [1, 1], [2, 150]].map(|[a, b]| [("A", a), ("B", b)]),
    };
    // Ties, zeros of both signs and NaNs.
    let coarse = "(mul (round x) (sqrt (add x 1)))";
    let rows = "(expand (const i64 (list 3 1) (list 3 -4 -1)) (list A 3 B))";
    let suppress = |most, floor| {
        let limits = [("i64", most), ("f32", "0.2"), ("f32", floor)];
        let limits =
            limits.map(|(dtype, number)| format!("(const {dtype} (list) (list {number}))"));
        format!("(suppress-boxes boxes x {} \"_0\")", limits.join(" "))
    };
    for (term, kernels) in [
        (
            "(nonzero (transpose flags (list 2 0 1)) \"_0\")".into(),
            "nonzero",
        ),
        (
            format!("(top-indices {coarse} 1 3 true)"),
            "round+add+sqrt+mul top-indices",
        ),
        (
            format!("(top-indices {coarse} 1 2 false)"),
            "round+add+sqrt+mul top-indices",
        ),
        (suppress("1000", "-inf"), "suppress-boxes"),
        (suppress("3", "0.1"), "suppress-boxes"),
        (
            format!("(scatter-elements x {rows} updates 1 \"replace\")"),
            "scatter-elements",
        ),
        ("(cumulative-sum x 1)".into(), "cumulative-sum"),
        ("(sum counts (list 0 2))".into(), "sum"),
        ("(reduce-max counts (list 1))".into(), "reduce-max"),
        ("(reduce-min counts (list 2))".into(), "reduce-min"),
    ] {
        inputs.check(&term, kernels);
    }
}
