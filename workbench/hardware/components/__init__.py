"""Area, energy, leakage and delay of each kind of component, for any kind of hardware.

A module models one kind. Its functions take what sizes the part, then a `Technology`, and return a `Component`. Their
docstrings, and the comments beside the tables, are printed in docs/reference/components.md. The sources:

- ISAAC: Shafiee et al., ISCA 2016, Tables I and IV, as transcribed in dyigitpolat/mimarsinan.
- PUMA: Aayush-Ankit/puma-simulator, `include/constants.py`; Ankit et al., arXiv 1901.10351, for counts and totals.
- Accelergy: the Accelergy-Project's accelergy-library-plug-in (with the scaling table), accelergy-adc-plug-in and
  hwcomponents-cacti.
- ZigZag: KULeuven-MICAS/zigzag, `imc_array.py`, `imc_unit.py` and the example hardware; zigzag-imc for its gates and
  adders.
- MNSIM: thu-nics/MNSIM-2.0, `SimConfig.ini` and `Hardware_Model/`.
- NeuroSim: neurosim/DNN_NeuroSim_V1.4, `Param.cpp`.
- McPAT: HewlettPackard/mcpat, `memoryctrl.cc`.
- Horowitz: ISSCC 2014, as listed in stillwater-sc/esim.
- aihwkit: IBM/aihwkit, `inference/noise/pcm.py` and `reram.py`.
- CrossSim: its `RRAM_Milo.py`.
- Jia: Jia et al., JSSC 2020, as recorded in mit-emze/cimloop.
- CACTI: HewlettPackard/cacti, `tech_params/`, for a bank of 1 MiB.
- Nangate, ASAP7: the libraries in The-OpenROAD-Project's OpenSTA and OpenROAD-flow-scripts.
- NeuSim: platformxlab/NeuSim, `power_analysis_lib.py`; arXiv 2508.02536 for the area.
- LLMCompass: PrincetonUniversity/LLMCompass, `cost_model.py`.
- Kim et al.: IEEE TCAS-II 65(12), 2018.
- TSMC: its figures for N5 and N3E, and the densities in PrincetonUniversity/ttm-cas.
"""
