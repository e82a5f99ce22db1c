"""Finding out whether an NMS follows the rules, and if not, why.

A check has three stages, each resting on the one before: `calibrate` finds how the port talks, `judge` holds its
answers to the rules in those terms, and `diagnose` names the faults that experiments confirm. The words:

port        someone's NMS
setup       what a port can be told, what it has baked in, and how it talks
convention  a way of talking that is not wrong in itself, such as boxes as x, y, w, h
view        the conventions of the output's boxes, as one transform
case        an input with its options; a *scene* is one that was drawn at random, and aims at no fault
outcome     a case, the port's answer and the judgement of it
sample      one image of an outcome, as the fault model is compared with it
fault       a known mistake; a *form* is one way of making it, with its constants
variation   a known departure that the rules allow
model       an NMS with some faults planted in it, each in one form
gauge       a run of questions that measures one of the port's constants
probe       a test for a fault that the model cannot have, such as writing to the input
trial       a fresh case on which the model answers differently with and without one fault
witness     a failing case, cut down to the rows that matter
"""
