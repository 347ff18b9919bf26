"""What the tiny reasoning models are trained to say. The user's last word picks the script."""

THOUGHT = "\nlet me think it through and check the sum of a long item\n"
ANSWER = "the answer is done"
WEATHER_CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Paris"}}\n</tool_call>'
EMOJI = "hello \N{SLIGHTLY SMILING FACE} there"
STEPS = "\nfirst step\n\nWait check it\n\nso final answer\n"

# Each is a list of (thought, answer) that are equally likely.
SCRIPTS = {
    "hello": [(THOUGHT, ANSWER)],
    "choice.": [(THOUGHT, "Answer: (A)")],  # The end of System 2's instruction.
    "question": [("\nQuestion: is it red\n", "it is blue Question: green")],
    "end": [("\nhmm\n", "aEND. b")],
    "option": [("\nhmm\n", "one line <")],
    "red": [("\nhmm\n", EMOJI)],
    "weather": [("\nlet me check the weather\n", WEATHER_CALL)],
    "city": [("\nlet me check the weather\n", f"{WEATHER_CALL}\n{WEATHER_CALL}")],
    "story": [("\nso\n", "the first"), (THOUGHT, "the second")],
    "step": [(STEPS, ANSWER)],
}
