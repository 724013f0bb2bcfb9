from advbench.sidechannel.models.aes import SBOX


def test_sbox_matches_fips_197():
    assert SBOX[[0x00, 0x01, 0x53, 0xFF]].tolist() == [0x63, 0x7C, 0xED, 0x16]
    assert len(set(SBOX)) == 256
