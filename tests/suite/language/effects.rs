//! Plain state changes once, while specialising. Where the device would decide how often, that is refused.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, RwLock};

use warploom::prelude::*;

const CHANGED: &str = "plain state from outside";
const RETURNS: &str = "cannot return on a device condition";

static COUNT: AtomicI32 = AtomicI32::new(0);

thread_local!(static LOCAL: Cell<i32> = const { Cell::new(0) });

/// Its methods are plain Rust, which no macro has seen.
#[derive(Default)]
struct Tally {
    count: Cell<i32>,
    locked: Mutex<i32>,
}

impl Tally {
    fn bump(&self) {
        self.count.set(self.count.get() + 1);
    }

    fn bump_locked(&self) {
        *self.locked.lock().unwrap() += 1;
    }

    fn count(&self) -> i32 {
        self.count.get() + *self.locked.lock().unwrap()
    }
}

fn bump(count: &Cell<i32>) {
    count.set(count.get() + 1);
}

fn counter() -> impl Fn() -> i32 {
    let count = Cell::new(0);
    move || count.replace(count.get() + 1)
}

#[device]
fn bump_often(count: &Cell<i32>, n: Val<i32>) {
    for _ in 0..n {
        bump(count); // here
    }
}

#[device]
fn set_unless(flag: &Cell<i32>, skip: Val<bool>) {
    if skip {
        return;
    }
    flag.set(1); // here
}

#[device]
fn bump_first_unless(mut values: impl AsMut<[Val<i32>]>, skip: Val<bool>) {
    if skip {
        return; // here
    }
    values.as_mut()[0] += 1;
}

type Log<'a> = &'a mut Vec<i32>;

#[device]
#[allow(elided_lifetimes_in_paths, reason = "that is what hides the borrow")]
fn log_unless(log: Log, skip: Val<bool>) {
    if skip {
        return; // here
    }
    log.push(1);
}

mistakes! {
    "effects.rs";

    a_cell_in_a_loop: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let iterations = Cell::new(0);
        for _ in 0..n { iterations.set(iterations.get() + 1); } // here
    }

    a_cell_that_a_struct_borrows: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let iterations = Cell::new(0); // here
        let held = Some((&iterations, 1));
        for _ in 0..n { held.inspect(|held| bump(held.0)); }
    }

    a_cell_behind_a_guard: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let iterations = RefCell::new(Cell::new(0)); // here
        let guard = iterations.borrow();
        for _ in 0..n { guard.set(guard.get() + 1); }
    }

    a_cell_in_a_macro: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        macro_rules! bump { ($count:ident) => { $count.set(1) }; }
        let (iterations, _other) = (Cell::new(0), 1); // here
        if n > 0 { bump!(iterations); }
    }

    a_cell_that_a_closure_owns: CHANGED,
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        let next = counter();
        for i in 0..n { y[i] = next(); } // here
    }

    a_channel_that_is_iterated: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let (_sender, receiver) = std::sync::mpsc::channel::<i32>();
        for _ in 0..n { receiver.try_iter().next(); } // here
    }

    a_cell_in_a_branch: CHANGED,
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        let flag = Cell::new(0);
        y[0] = if n > 100 { 1 } else { flag.replace(7) }; // here
    }

    a_cell_in_a_match_arm: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let flag = Cell::new(0);
        match n {
            3 => flag.set(1), // here
            _ => {}
        }
    }

    a_cell_right_of_and: CHANGED,
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        let flag = Cell::new(true);
        y[0] = (n > 0 && flag.take()) as i32; // here
    }

    a_cell_in_the_condition_of_a_while: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let limit = Cell::new(4);
        while n < limit.replace(0) {} // here
    }

    a_cell_after_a_continue: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let last = Cell::new(0);
        for i in 0..4 {
            if n == i { continue; }
            last.set(i); // here
        }
    }

    a_cell_in_the_iteration_after_a_break: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let last = Cell::new(0);
        for i in 0..4 {
            last.set(i); // here
            if n == i { break; }
        }
    }

    a_cell_after_a_return: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        set_unless(&Cell::new(0), n > 0);
    }

    a_cell_of_an_outer_loop: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        for i in 0..n {
            let flag = Cell::new(0);
            if i > 2 { flag.set(1); } // here
        }
    }

    a_cell_in_a_closure: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let flag = Cell::new(0);
        let raise = || flag.set(1); // here
        if n > 0 { raise(); }
    }

    a_cell_in_an_array: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let flags = vec![Cell::new(0); 3];
        if n > 0 { flags[1].set(1); } // here
    }

    a_cell_by_its_path: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let flag = Cell::new(0);
        if n > 0 { Cell::set(&flag, 1); } // here
    }

    a_plain_function: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        bump_often(&Cell::new(0), n);
    }

    a_plain_function_given_an_rc: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let count = Rc::new(Cell::new(0));
        if n > 0 { bump(&count); } // here
    }

    a_plain_method: CHANGED,
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        let tally = Tally::default();
        if n > 0 {
            y[0] = tally.count();
            tally.bump(); // here
            y[1] = tally.count();
        }
    }

    a_plain_method_with_a_lock: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let tally = Tally::default();
        if n > 0 { tally.bump_locked(); } // here
    }

    a_ref_cell: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let list = Rc::new(RefCell::new(vec![0]));
        if n > 0 { list.borrow_mut()[0] = 1; } // here
    }

    a_once_cell: CHANGED,
    #[kernel] fn wrong(y: InOut<i32>, n: Val<i32>) {
        let first = OnceCell::new();
        if n > 0 { y[0] = *first.get_or_init(|| 1); } // here
    }

    a_mutex: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let count = Arc::new(Mutex::new(0));
        if n > 0 { *count.lock().unwrap() += 1; } // here
    }

    a_read_write_lock: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let list = RwLock::new(Vec::new());
        if n > 0 { list.write().unwrap().push(1); } // here
    }

    a_static_atomic: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        for _ in 0..n { COUNT.fetch_add(1, Relaxed); } // here
    }

    a_thread_local: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        if n > 0 { LOCAL.with(|count| count.set(1)); } // here
    }

    a_cell_in_host_code: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let flag = Cell::new(0);
        if n > 0 { host! { flag.set(1) } } // here
    }

    a_role: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, _n: Val<i32>) {
        let mut names = Vec::new();
        threads(64).roles(|roles| {
            roles.role(32, |_| names.push("first")); // here
            roles.rest(|_| {});
        });
    }

    a_generic_parameter_hides_a_borrow: RETURNS,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let mut values = [n];
        bump_first_unless(&mut values, n > 1);
    }

    an_alias_hides_a_borrow: RETURNS,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        log_unless(&mut Vec::new(), n > 1);
    }

    an_adapter_changes_a_cell: CHANGED,
    #[kernel] fn wrong(_y: InOut<i32>, n: Val<i32>) {
        let seen = Cell::new(0);
        for j in (0..4).inspect(|&j| seen.set(j)) { if n <= j { break; } } // here
    }
}

same_meaning! {
    fn cells_that_the_device_does_not_decide_on(x, y, n) {
        let (scale, tally) = (std::cell::Cell::new(1), crate::language::effects::Tally::default());
        for i in 0..3 {
            scale.set(scale.get() + i);
            tally.bump();
        }
        for i in 0..n {
            let local = std::cell::RefCell::new(vec![scale.get()]);
            local.borrow_mut().push(tally.count());
            crate::language::effects::bump(&std::cell::Cell::new(0));
            if x[i] > 0 {
                y[i] = x[i] * local.borrow()[0] + local.borrow()[1] + crate::language::effects::TABLE.len() as i32;
            }
        }
        for j in 0..4 {
            let own = std::cell::Cell::new(j);
            if n == j {
                continue;
            }
            own.set(own.get() * 2);
            y[20 + j] = own.get() as i32;
        }
    }

    fn adapters_that_change_nothing_or_a_variable(_x, y, n) {
        let (mut seen, offset) = (0, 2);
        for j in (0..4).map(|j| j + offset).inspect(|_| seen += 1) {
            if n <= j {
                break;
            }
        }
        y[0] = seen;
    }
}

static TABLE: LazyLock<Vec<i32>> = LazyLock::new(|| vec![1, 2]);

#[test]
fn a_clone_of_registers_is_a_copy() {
    #[kernel]
    fn clones(y: Out<f32>, n: Val<usize>) {
        let block = threads(32);
        let fragment = Fragment::filled(2, 1.0f32);
        let (before, half) = (fragment.clone(), fragment.cast::<f16>().narrow(0, 1, 1).clone());
        let (many, unwritten) = (vec![Fragment::filled(2, 0.0f32); 2], vec![registers::<f32>(1); 2]);
        let tile = block.accumulator((16, 8));
        let tile_before = tile.clone();
        for _ in 0..n {
            fragment += 10.0;
            tile += 1.0;
            let inside = many[1].clone();
            inside += 1.0;
        }
        many[0].fill(5.0f32);
        unwritten[0].fill(6.0f32);
        unwritten[1].fill(7.0f32);
        let values = [fragment[0], before[0], half[0] as f32, many[1][0], unwritten[0][0]];
        if block.thread() == 0 {
            y.tile(5, 0).store(&Fragment::from_values(values));
            (y[5], y[6]) = (tile.fragment()[0], tile_before.fragment()[0]);
        }
    }

    let device = Device::from_env().unwrap();
    let mut y = device.zeros(7).unwrap();
    clones(&mut y, 2).launch(&device).unwrap();
    assert_eq!(device.download(&y).unwrap(), [21.0, 1.0, 1.0, 0.0, 6.0, 2.0, 0.0]);
}
