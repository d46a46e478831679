//! Prints the shapes and the digest of a dataset's first batch. `epifeed sample` prints the same digest.
//!
//!     cargo run --release --example batches -- DATASET RECIPE

use std::process::ExitCode;

use epifeed::{Dataset, Loader, Options, Schedule};

fn run(path: &str, recipe_file: &str) -> epifeed::Result<()> {
    let recipe = epifeed::read_recipe(recipe_file)?;
    let dataset = Dataset::open(path, &recipe, &Options::default())?;
    let mut schedule = Schedule::default();
    schedule.batch_size = 8;
    let loader = Loader::new(&dataset, schedule)?;

    for batch in loader.pass().take(1) {
        let batch = batch?;
        for tensor in batch.tensors() {
            println!("{} {} {:?}", tensor.name, tensor.dtype, tensor.shape);
        }
        println!("anchored at steps {}", batch.array::<i64>("frame_index")?);
        println!("{}", batch.digest("")?);
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [path, recipe_file] = &arguments[..] else {
        eprintln!("usage: batches DATASET RECIPE");
        return ExitCode::from(2);
    };
    match run(path, recipe_file) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
