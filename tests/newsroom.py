"""A loopback news site with invented stories, and a scripted model that writes and labels."""

import io
import json
import re
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from html import escape
from urllib.parse import parse_qs, urlsplit

from PIL import Image
from servers import Loopback, prompt_of

DAY = datetime(2026, 3, 10, 12, tzinfo=UTC)
STORIES = {
    "ferry": "Orrin ferry runs aground near Skelde harbour",
    "budget": "Tavrenne parliament approves housing budget",
    "volcano": "Mount Quell volcano erupts, closing Greyhaven airport",
}
BODY = [
    f"The council of Skelde discussed item {n} of the harbour plan at length on Tuesday." for n in range(24)
]
PERSONAL = "Write to clerk@example.org, call (555) 010-4477 or visit 14 Mill Lane for the papers."


def rss(items):
    """`items` are (title, time, link)."""
    parts = (
        f"<item><title>{escape(title)} - Estrian Wire</title><link>{escape(link)}</link>"
        + (f"<pubDate>{format_datetime(time, usegmt=True)}</pubDate>" if time else "")
        + '<source url="https://example.org">Estrian Wire</source></item>'
        for title, time, link in items
    )
    return f'<?xml version="1.0"?><rss version="2.0"><channel><title>News</title>{"".join(parts)}</channel></rss>'.encode()


def picture(width, height):
    Image.linear_gradient("L").resize((width, height)).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def page(name, sentences=BODY, image="/lead.png", canonical=None):
    head = (
        f'<meta property="og:image" content="{image}"><meta property="og:image:alt" content="A harbour">'
        * bool(image)
    )
    head += f'<link rel="canonical" href="{canonical}">' * bool(canonical)
    text = "".join(f"<p>{sentence.replace('harbour', name)}</p>" for sentence in sentences)
    return f"<html><head>{head}</head><body><nav>Home | Sport</nav><article>{text}</article></body></html>".encode()


PAGES = {
    "/news/plan": page("café", [PERSONAL, *BODY]),
    "/news/plot": page("secret"),
    "/news/split": page("disputed"),
    "/news/wire-copy": page("secret"),
    "/news/short": page("short", BODY[:19]),
    "/news/paywall": page("paid", [*BODY, "Subscribe to continue reading this story"]),
    "/news/bare": page("bare", image=None),
    "/news/icon": page("icon", image="/icon.png"),
    "/news/broken": page("broken", image="/broken.png"),
    "/video/clip": page("clip"),
    "/members/only": page("members"),
}


class NewsSite(Loopback):
    """`hook(path)` may block, or give an answer of its own."""

    def __init__(self):
        super().__init__()
        self.paths, self.hook = [], lambda path: None

    def handle(self, method, path, raw, headers):
        self.paths.append(path)
        if answer := self.hook(path):
            return answer
        route, query = urlsplit(path).path, parse_qs(urlsplit(path).query)
        files = PAGES | {"/lead.png": picture(640, 360), "/icon.png": picture(64, 64), "/broken.png": b"no"}
        files["/robots.txt"] = b"User-agent: *\nDisallow: /memb*/\n"
        if route in ("/search", "/gdelt"):
            title = next(t for name, t in STORIES.items() if name in (query.get("q") or query["query"])[0])
            found = [
                (f"Day {n}: {title}", DAY + timedelta(days=n), "") for n in (-5, 0, 2, 6)
            ]  # whatever was asked
            seen = [
                {"title": t + " !", "domain": "example.org", "seendate": f"{at:%Y%m%dT%H%M%SZ}"}
                for t, at, _ in found
            ]
            files[route] = rss(found) if route == "/search" else json.dumps({"articles": seen}).encode()
        if route == "/world.xml":
            others = [
                "Orrin ferry aground near Skelde, say police",
                "Opinion: Orrin needs a bridge to Skelde",
            ]
            items = [(t, DAY + timedelta(hours=n), "") for n, t in enumerate([*STORIES.values(), *others])]
            files[route] = rss([*items, ("Undated story about Estrian wheat", None, "")])
        if route == "/articles.xml":
            links = [*(self.url + name for name in (*PAGES, "/news/gone")), "file:///notes.txt"]
            files[route] = rss((f"Story {n}", DAY + timedelta(hours=n), link) for n, link in enumerate(links))
        return (200, files[route], {"content-type": "text/html"}) if route in files else (404, b"", {})


def stage_of(prompt):
    cues = {'"Context:"': "contexts", '"Claim:"': "claims", "File the news": "categories"}
    return next((stage for cue, stage in cues.items() if cue in prompt), "labels")


def newsroom_model(provider, body, n=0):
    prompt, stage = prompt_of(body), stage_of(prompt_of(body))
    if stage == "contexts":
        return "Context: Estria is a small country, and Ilsa Corvane leads it."
    if stage == "claims":
        topic = next(name for name in STORIES if name in prompt)
        end = (
            "went ahead"
            if "be true" in prompt
            else "never happened"
            if "invented details" in prompt
            else "cost money"
        )
        return f"<think>Hm.</think>**Claim:** The {topic} story of Ilsa Corvane {end} in case {body['seed']}."
    if stage == "categories":
        return "Local/Regional: 0.7\nPolitics: 0.9"
    if prompt.startswith("Classify"):
        known = re.search(r"Day 0", prompt)
        return "[[Ambiguous]]" if not known else "[[Real]]" if "went ahead" in prompt else "[[Fake]]"
    likely = "secret plan" in prompt or ("disputed plan" in prompt and body["seed"] != 1)
    likely = likely or ("café plan" in prompt and not isinstance(body["messages"][0]["content"], str))
    return f"[[{'Likely' if likely else 'Unlikely'}]] This is my reason for that."
