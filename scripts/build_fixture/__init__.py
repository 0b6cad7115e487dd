"""Writes what a release stores and what that gives, for the tests to check for ever.

    python -m scripts.build_fixture KIND FOLDER

A fixture proves something only if a release's own code wrote it. So install that release, and not
the checkout, and run this with only `scripts` and `fuzz` copied to the working folder. It uses
public names alone, and names each primitive, since defaults differ between releases.

    In tests/fixtures                                  KIND                          Release
    format_1, format_1_waypoints                       steps, waypoints              8a89a7a
    format_1_adapters                                  adapters                      8a89a7a
    tokens_format_1                                    `encode`, with format_1       8a89a7a
    unfitted/presets.json, unfitted/adapters.json      unfitted                      8a89a7a
    unfitted/more_presets.json                         unfitted, less those above    4fbc7c0
    format_1_control, _periodic, _ramps, _family       control, periodic, ...        4fbc7c0
    format_1_ramp_adapters                             ramp_adapters                 4fbc7c0
    format_1_states, with its token files              states                        4fbc7c0
    checkpoints_with_aids                              see below                     4fbc7c0
    format_1_end_id, format_1_end_id_family            states, family                after 4fbc7c0
    unfitted/presets_with_end_id.json                  unfitted, less those above    after 4fbc7c0
    policy_format_1, policy_format_1_pose              policy                        after 4fbc7c0

Only 4fbc7c0 can write `checkpoints_with_aids`, so its script is not here, but in commit ba08be3.
It holds a tiny Llama that was trained with aids, and the logits, rows and motion that it gave:

    codec/   the codec
    plain/   the whole model with its aids, and its tokenizer
    base/    the model and the tokenizer before any training, without the codec's ids
    lora/    the adapter for base/, with the aids in `modules_to_save`
"""
