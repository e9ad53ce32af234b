//! Recurrent cells, and the lookups of relative positions.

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
