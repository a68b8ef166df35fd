//! Finds the images that the CLI would leave out of a prompt, and still report success.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use infer::image::{is_gif, is_jpeg, is_png, is_webp};

/// It follows the file's structure, and decodes no pixels.
pub(crate) fn check_image(path: &Path) -> io::Result<()> {
    // Opening a FIFO would block.
    let metadata = fs::metadata(path)?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut file = BufReader::new(File::open(path)?);
    let mut head = Vec::new();
    file.by_ref().take(32).read_to_end(&mut head)?;
    file.rewind()?;

    let mut image = Image(file);
    let walked = if is_png(&head) {
        image.walk_png()
    } else if is_jpeg(&head) {
        image.walk_jpeg()
    } else if is_gif(&head) {
        image.walk_gif()
    } else if is_webp(&head) {
        image.walk_webp()
    } else {
        return Err(io::Error::other("it is not a PNG, JPEG, GIF or WebP file"));
    };
    walked.map_err(|cause| match cause.kind() {
        io::ErrorKind::UnexpectedEof => io::Error::other("the file is cut short"),
        _ => cause,
    })
}

/// Each walk goes as far as the CLI's decoder needs the file to go.
struct Image(BufReader<File>);

impl Image {
    fn walk_png(&mut self) -> io::Result<()> {
        const CHECKSUM_BYTES: i64 = 4;
        let _signature = self.read::<8>()?;
        loop {
            let length = u32::from_be_bytes(self.read()?);
            if self.read()? == *b"IEND" {
                return Ok(());
            }
            self.0.seek_relative(i64::from(length) + CHECKSUM_BYTES)?;
        }
    }

    /// The CLI takes whatever there is of the pixels, so this ends where they begin.
    fn walk_jpeg(&mut self) -> io::Result<()> {
        const START_OF_SCAN: u8 = 0xda;
        let _signature = self.read::<2>()?;
        loop {
            let marker = self.read_jpeg_marker()?;
            let length = u16::from_be_bytes(self.read()?);
            if marker == START_OF_SCAN {
                return Ok(());
            }
            self.0.seek_relative(length.saturating_sub(2).into())?;
        }
    }

    /// Padding may stand before a marker.
    fn read_jpeg_marker(&mut self) -> io::Result<u8> {
        let mut previous = 0;
        loop {
            let [byte] = self.read()?;
            if previous == 0xff && !matches!(byte, 0 | 0xff) {
                return Ok(byte);
            }
            previous = byte;
        }
    }

    /// The CLI takes only the first frame.
    fn walk_gif(&mut self) -> io::Result<()> {
        const EXTENSION: u8 = 0x21;
        let [.., screen_flags, _, _] = self.read::<13>()?;
        self.skip_gif_palette(screen_flags)?;
        while self.read()? == [EXTENSION] {
            let _label = self.read::<1>()?;
            self.skip_gif_blocks()?;
        }
        let [.., frame_flags] = self.read::<9>()?;
        self.skip_gif_palette(frame_flags)?;
        let _code_size = self.read::<1>()?;
        self.skip_gif_blocks()
    }

    fn skip_gif_palette(&mut self, flags: u8) -> io::Result<()> {
        let has_palette = flags & 0x80 != 0;
        let colors = if has_palette { 2 << (flags & 7) } else { 0 };
        self.0.seek_relative(3 * colors)
    }

    fn skip_gif_blocks(&mut self) -> io::Result<()> {
        while let [length @ 1..=u8::MAX] = self.read()? {
            self.0.seek_relative(length.into())?;
        }
        Ok(())
    }

    fn walk_webp(&mut self) -> io::Result<()> {
        let _signature = self.read::<4>()?;
        let length = u32::from_le_bytes(self.read()?);
        // The very last byte may be padding, which some programs leave out.
        self.0.seek_relative(i64::from(length) - 2)?;
        self.read::<1>().map(drop)
    }

    fn read<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact(&mut bytes)?;
        Ok(bytes)
    }
}
