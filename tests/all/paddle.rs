//! What the manual says of Paddle models. The saved models are run in `src/paddle/tests.rs`.

use crate::support::{check_generated, defined_ops};

#[test]
fn the_manual_lists_every_op() {
    check_generated("paddle.md", "ops", &defined_ops("pd_op.", &[]));
}
