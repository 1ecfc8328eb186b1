from examples import propagation


def test_the_labels_spread(command):
    first, *_, last = (float(line.split(":")[1].split("%")[0]) for line in command(propagation))
    assert first < 50 and last > 90
