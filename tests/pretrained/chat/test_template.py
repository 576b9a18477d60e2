import json
import pickle
from datetime import date

import pytest

from tfpipe import Error
from tfpipe.pretrained.chat.copy_proof import CopyProof
from tfpipe.pretrained.chat.dialect import TemplateDialect
from tfpipe.pretrained.chat.messages import Chat
from tfpipe.pretrained.chat.template import ChatTemplate

USER = {"role": "user", "content": "hi"}


def test_template_file_with_bom_and_crlf_round_trips(tmp_path):
    path = tmp_path / "chat.jinja"
    path.write_bytes(b"\xef\xbb\xbf{{ bos_token }}{{ eot_token }}\r\n{{ messages[0].content }}\r\n")
    template = ChatTemplate("", {"bos_token": "<bos>"}, {"eot_token": "<eot>"}).with_source_file(path)
    from_json = ChatTemplate.from_config(json.loads(json.dumps(template.to_config())))
    assert from_json.render([USER]) == "<bos><eot>\nhi"
    assert pickle.loads(pickle.dumps(from_json)).render([USER]) == "<bos><eot>\nhi"


def test_template_file_invalid_raises(tmp_path):
    path = tmp_path / "chat.jinja"
    path.write_text("fine\n{% for %}")
    with pytest.raises(Error, match="chat.jinja: line 2 of the chat template is not valid Jinja"):
        ChatTemplate("").with_source_file(path)
    with pytest.raises(Error, match="is JSON"):
        ChatTemplate("").with_source_file(path.rename(tmp_path / "tokenizer_config.json"))


@pytest.mark.parametrize(
    "source",
    [
        "{{ messages.pop() }}",
        "{{ messages[0].update(a=1) }}",
        "{{ ''.__class__.__mro__ }}",
        "{{ messages[0].__class__.__mro__ }}",
        "{{ '{0.__class__.__mro__}'.format(messages) }}",
        "{% set ns = namespace(f='{0.__class__.__mro__}'.format) %}{{ ns.f(messages) }}",
        "{{ namespace().__class__.__mro__ }}",
        "{% include 'other' %}",
    ],
)
def test_render_outside_sandbox_raises(source):
    for _ in range(2):  # The second render gets the cached result.
        with pytest.raises(Error, match="the chat template refuses"):
            ChatTemplate(source).render([USER])


@pytest.mark.parametrize(
    "source", ["{{ 'a' * 10**12 }}", "{% for _ in range(99999) %}{{ messages[0].content * 99999 }}{% endfor %}"]
)
def test_render_past_output_limit_raises(source):
    with pytest.raises(Error, match="more than 67,108,864 characters"):
        ChatTemplate(source).render([USER])


def test_render_uses_tool_source_only_with_tools():
    template = ChatTemplate("default", tool_source="tools")
    assert template.render([USER]) == "default"
    assert template.render([USER], [{}]) == "tools"


def test_render_date():
    source = "{{ strftime_now('%Y-%m-%d') }}"
    assert ChatTemplate(source).render([]) == date.today().isoformat()
    assert ChatTemplate(source, date="2020-02-29").render([]) == "2020-02-29"
    assert ChatTemplate(source).with_arguments({"strftime_now": "1999-12-31"}).render([]) == "1999-12-31"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"enable_thinkng": False}, "never uses. Did you mean enable_thinking?"),
        ({"messages": []}, "cannot set messages"),
        ({"strftime_now": "today"}, "must be a date"),
    ],
)
def test_with_arguments_invalid_raises(arguments, message):
    with pytest.raises(Error, match=message):
        ChatTemplate("{{ messages }}{{ enable_thinking }}{{ strftime_now('%Y') }}").with_arguments(arguments)


def find_conditions(source):
    template = ChatTemplate("{% set c = messages[0].content %}" + source)
    return CopyProof(TemplateDialect(template)).find_conditions(Chat([USER]))


@pytest.mark.parametrize(
    "source",
    [
        "{{ c | upper }}",
        "{{ c[:9] }}",
        "{{ c | length }}",
        "{{ c | length > 3 }}",
        "{{ c | length + 1 }}",
        "{{ c | int }}",
        "{{ (c | tojson)[1:] }}",
        "{{ c | trim('x') }}",
        "{{ c.strip('x') }}",
        "{{ c.split() }}",
        "{{ c in 'x' }}",
        "{{ c is sequence }}",
        "{{ (c ~ 'y') == 'x' }}",
        "{{ 'xy' in c ~ 'y' }}",
        "{{ c ~ messages }}",
        "{{ c + 'x' | safe }}",
        "{{ '%s' % c }}",
        "{% set copy %}{{ c }}{% endset %}{{ copy | length }}",
        "{% macro m() %}x{{ c }}{% endmacro %}{{ 'xy' in m() }}",
        "{% autoescape true %}{{ c }}{% endautoescape %}",
    ],
)
def test_copy_proof_fails_if_template_reads_content(source):
    assert find_conditions(source) is None


@pytest.mark.parametrize(
    ("source", "excluded"),
    [
        ("{{ 'x' in c }}", "axa"),
        ("{{ c in ['x'] }}", "x"),
        ("{{ c.startswith('x') }}", "xa"),
        ("{{ c.split('x')[-1] }}", "axa"),
        ("{{ c | replace('x', 'y') }}", "axa"),
        ("{% macro m() %}{{ c }}{% endmacro %}{{ 'x' in m() }}", "x"),
    ],
)
def test_copy_proof_excludes_contents_that_a_search_would_find(source, excluded):
    conditions = find_conditions(source)
    assert conditions.are_absent_from(["a b"])
    assert not conditions.are_absent_from(["a b", excluded])
