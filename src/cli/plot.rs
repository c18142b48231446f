use std::path::PathBuf;

use clap::Args;

use super::Context;
use crate::model::error::Result;
use crate::output::chart::picture::{Picture, PictureFormat};

#[derive(Args)]
pub struct Plot {
    /// Also draw the answer as a picture: a file that ends in .png or .svg
    #[arg(long, value_name = "FILE", value_parser = picture_file)]
    plot: Option<(PathBuf, PictureFormat)>,
}

fn picture_file(text: &str) -> std::result::Result<(PathBuf, PictureFormat), &'static str> {
    let path = PathBuf::from(text);
    match path.extension().map(|ending| ending.to_ascii_lowercase()) {
        Some(ending) if ending == "png" => Ok((path, PictureFormat::Png)),
        Some(ending) if ending == "svg" => Ok((path, PictureFormat::Svg)),
        _ => Err("name a file that ends in .png or .svg"),
    }
}

impl Plot {
    pub fn is_asked(&self) -> bool {
        self.plot.is_some()
    }

    /// Does nothing without `--plot`.
    pub fn write(&self, context: &Context, picture: impl FnOnce() -> Result<Picture>) -> Result<()> {
        let Some((path, format)) = &self.plot else { return Ok(()) };
        context.readers()?.write(path, picture()?.encode(*format)?)
    }
}
