"""Speak a text into a WAV file, with a Piper voice. The espeak-ng command turns the text into phonemes."""

import argparse
import json
import shutil
import subprocess
import wave
from pathlib import Path

import jitdnn as jd

VOICES, VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
GREETING = "həlˈəʊ, wˈɜːld!"  # noqa: RUF001


def download() -> Path:
    from huggingface_hub import hf_hub_download

    hf_hub_download(VOICES, f"{VOICE}.json")
    return Path(hf_hub_download(VOICES, VOICE))


def phonemes_of(text: str, language: str) -> str:
    if not shutil.which("espeak-ng"):
        raise ValueError("a text needs the espeak-ng command: install it, or give --phonemes")
    command = ["espeak-ng", "-q", "--ipa", "-v", language, "--stdin"]
    clauses = subprocess.run(command, input=text, capture_output=True, check=True, encoding="utf-8").stdout
    return ", ".join(map(str.strip, clauses.strip().splitlines())) + "."


def inputs_of(phonemes: str, config: dict) -> dict[str, list]:
    """The phonemes start with ^ and end with $, and a _ follows each."""
    codes, style = config["phoneme_id_map"], config["inference"]
    ids = [code for each in f"^{phonemes}" if each in codes for code in codes[each] + codes["_"]]
    ids += codes["$"]
    scales = [style["noise_scale"], style["length_scale"], style["noise_w"]]
    return {"input": [ids], "input_lengths": [len(ids)], "scales": scales}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", nargs="?", help="by default, a greeting")
    parser.add_argument("--phonemes", default=GREETING, metavar="IPA", help="in place of a text")
    parser.add_argument("--voice", type=Path, metavar="FILE.onnx", help="beside its .json; default: the hub")
    parser.add_argument("-o", "--output", default="speech.wav", metavar="FILE", help="default: %(default)s")
    arguments = parser.parse_args()
    try:
        path, text = arguments.voice or download(), arguments.text
        config = json.loads(Path(f"{path}.json").read_bytes())
        rate = config["audio"]["sample_rate"]
        phonemes = phonemes_of(text, config["espeak"]["voice"]) if text else arguments.phonemes

        sound = jd.load(path)(**inputs_of(phonemes, config)).ravel()

        with open(arguments.output, "wb") as stream, wave.open(stream, "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes((sound.clip(-1, 1) * 32767).astype("<i2").tobytes())
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        parser.error(f"{path}.json does not describe a Piper voice: {error!r}")
    except ModuleNotFoundError as error:
        parser.error(f'No module named {error.name!r}: in jitdnn\'s checkout, run pip install ".[examples]"')
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        parser.error(str(error))
    print(f"{arguments.output}: {len(sound) / rate:.1f} s of speech")


if __name__ == "__main__":
    main()
