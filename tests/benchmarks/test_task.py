from tests.benchmarks.task import cost


async def test_six_ordinary_cells_take_six_calls_and_at_most_3500_bytes_with_the_plot_as_an_image():
    calls, text, images = await cost("ours")
    assert (calls, images) == (6, 1)
    assert text <= 3500
    forwarded_calls, forwarded_text, forwarded_images = await cost("stock")
    assert (forwarded_calls, forwarded_images) == (12, 0)
    assert forwarded_text > 10 * text
