"""Prompts that read as people's do, with quotes, line breaks and some text outside ASCII."""

import json
import random

QUESTION = "What is the capital of France?"

SENTENCES = [
    'Zoë wrote "the ferry leaves at six" on the back of her ticket.\n',
    "Nobody at the harbour office could say whether the winter timetable still applied. ",
    "We waited in the café until the rain had thinned, and then walked up to the station. ",
    "The second paragraph of the report repeats the first, so please shorten one of them. ",
    "Most of the delay came from a signal fault a few miles outside the city.\n\n",
    'The clerk said, "You can change trains there, but I wouldn\'t count on it." ',
    "A return costs €48 if it is booked a week ahead, and nearly twice that on the day. ",
    "Keep the tone friendly, and do not promise a refund before the claim has been checked. ",
    "Three things are still open:\n- the hotel\n- the seat reservations\n- who pays for lunch\n\n",
    "Our colleague from 東京 has never been here and would like to see the old town. ",
    "If the figures in the appendix disagree with the summary, trust the appendix. ",
    "It’s a long way round by road, although the view from the pass makes up for it. ",
    "The museum closes early on Mondays, which the guidebook fails to mention.\n\n",
    "Last year the same journey took four hours, including a stop to let the express go by. ",
    "Answer in plain words, and say so when the notes above do not settle a question. ",
    "Thanks again for sorting out the luggage 🙂\n\n",
]


def json_size(text):
    """The bytes that text takes between the quotes of a JSON string."""
    return len(json.dumps(text, ensure_ascii=False).encode()) - 2


def prose(size):
    """Always the same text for a size, which is its json_size().  It ends with QUESTION."""
    # In a random order, or the CPU would learn where the escapes are.
    choose = random.Random(1).choice
    pieces, sentence = [], SENTENCES[0]
    room = size - len(QUESTION) - 1

    while json_size(sentence) <= room:
        pieces.append(sentence)
        room -= json_size(sentence)
        sentence = choose(SENTENCES)

    return "".join(pieces) + (SENTENCES[1] * 2)[:room] + " " + QUESTION
