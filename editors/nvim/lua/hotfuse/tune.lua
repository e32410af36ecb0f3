-- What is worth tuning, in the source or in an ONNX model.
local checklist = require("hotfuse.checklist")
local server = require("hotfuse.server")
local given = server.given

local M = {}

local function footer(label, names)
  return #names > 0 and ("%s (%d): %s"):format(label, #names, table.concat(names, ", ")) or nil
end

local function source_item(found)
  local cost, fix = given(found.cost), given(found.fix)
  local more = { table.concat(vim.list_extend({ (given(found.evidence) or found.rule) .. "." }, found.notes), " ") }
  local remedy = fix and ("%s (%s)"):format(fix.title, fix.applicability) or "advice"
  remedy = given(found.verdict) and ("%s  [%s]"):format(remedy, found.verdict) or remedy
  local item = {
    found = found,
    title = found.title,
    figure = cost and ("%s  %s  "):format(cost.percent, cost.time) or "",
    facts = given(found.place) and found.place .. "  " .. remedy or remedy,
    more = vim.list_extend(more, fix and vim.split(fix.diff, "\n", { trimempty = true }) or {}),
  }
  if fix and not found.isInstalled then
    item.is_ticked = false
  end
  return item
end

--- Where a step's time goes, and what to do first.
local function header(overview)
  local lines = { "", overview.headline }
  for _, part in ipairs(overview.account) do
    table.insert(lines, ("  %6s  %s, %s"):format(part.percent, part.name, part.time))
  end
  vim.list_extend(lines, overview.phases)
  for number, action in ipairs(overview.first) do
    local place = given(action.place) and (" (%s)"):format(action.place) or ""
    vim.list_extend(lines, number == 1 and { "", "Do first" } or {})
    table.insert(lines, ("  %d. %s. %s%s"):format(number, action.problem, action.remedy, place))
  end
  return lines
end

function M.source()
  local uri = vim.uri_from_bufnr(0)
  local function apply(ticked)
    local ids = vim.tbl_map(function(item)
      return item.found.fix.id
    end, ticked)
    server.run("tuneEdit", { uri = uri, ids = ids }, function(planned, client)
      vim.lsp.util.apply_workspace_edit(planned.edit, client.offset_encoding)
      local left = #planned.overlapping > 0 and (" %d overlapped, and were left."):format(#planned.overlapping) or ""
      server.tell(("fixes applied: %d.%s :Hotfuse record shows what they gained."):format(#planned.made, left))
    end)
  end
  server.run("tune", {}, function(checks, client)
    local fine, unchecked = {}, {}
    for _, other in ipairs(checks.others) do
      table.insert(given(other.whyUnchecked) and unchecked or fine, other.rule)
    end
    local list = {
      title = ("Worth tuning: %d"):format(#checks.items),
      keys = "<CR> go there   v verify   a apply",
      header = given(checks.overview) and header(checks.overview),
      items = vim.tbl_map(source_item, checks.items),
      footer = vim.tbl_values({ given(checks.folded), footer("Fine", fine), footer("Not checked", unchecked) }),
    }
    local function at_location(action)
      return function(item)
        return given(item.found.location) and action(item.found.location, item.found.rule)
      end
    end
    checklist.open(list, apply, {
      ["<CR>"] = at_location(function(location)
        vim.cmd.wincmd("p")
        vim.lsp.util.show_document(location, client.offset_encoding, { focus = true })
      end),
      v = at_location(function(location, rule)
        server.run("verify", { uri = location.uri, rule = rule, line = location.range.start.line + 1 })
      end),
    })
  end)
end

local function onnx_item(pass, profile)
  local cost, opset = given(pass.costUs), given(pass.needsOpset)
  local places = vim.tbl_map(function(source)
    return ("%s:%d"):format(vim.fn.fnamemodify(source.path, ":."), source.line)
  end, pass.sources)
  local risk = pass.isLossy and " (lossy)" or opset and (" (raises the opset to %d)"):format(opset) or ""
  local count = ("%s, %d %s%s"):format(pass.id, pass.matches, pass.matches == 1 and "place" or "places", risk)
  return {
    pass = pass,
    title = pass.summary,
    figure = cost and ("%.1f%%  %.0f µs  "):format(100 * cost / math.max(profile.totalUs, 1), cost) or "",
    facts = places[1] and places[1] .. "  " .. count or count,
    more = vim.list_extend(vim.list_slice(pass.changes), places, 2),
    is_ticked = pass.isDefault,
  }
end

local function optimise(uri, items)
  local choice = { uri = uri, select = {}, ignore = {} }
  for _, item in ipairs(items) do
    table.insert(item.is_ticked and choice.select or choice.ignore, item.pass.id)
    if item.is_ticked and given(item.pass.needsOpset) then
      choice.opset = math.max(choice.opset or 0, item.pass.needsOpset)
    end
  end
  server.tell("optimising; :Hotfuse cancel stops it")
  server.run("tuneOnnx", choice, function(result)
    local path = vim.fn.fnamemodify(result.path, ":.")
    server.tell(("from %d to %d nodes, in %s. %s"):format(result.nodesBefore, result.nodesAfter, path, result.verification))
  end)
end

function M.onnx(path)
  path = path and vim.fs.abspath(path) or vim.api.nvim_buf_get_name(0)
  if not vim.endswith(path, ".onnx") then
    return server.tell("name a model: :Hotfuse onnx model.onnx", vim.log.levels.ERROR)
  end
  local uri = vim.uri_from_fname(path)
  server.run("onnxItems", { uri = uri }, function(model)
    local profile, items, fine, unchecked = given(model.profile), {}, {}, {}
    for _, pass in ipairs(model.items) do
      if pass.matches > 0 then
        table.insert(items, onnx_item(pass, profile))
      else
        table.insert(given(pass.whyUnchecked) and unchecked or fine, pass.id)
      end
    end
    local costs = profile and "costs from " .. vim.fs.basename(profile.path) or "costs not measured"
    local others = vim.tbl_values({ footer("Fine", fine), footer("Not checked", unchecked) })
    local list = {
      title = ("%s: %d nodes, opset %d, for %s; %s"):format(vim.fs.basename(path), model.nodes, model.opset, model.target, costs),
      keys = "<CR> go there   a optimise",
      items = items,
      footer = vim.list_extend(others, model.warnings),
    }
    checklist.open(list, function()
      optimise(uri, items)
    end, {
      ["<CR>"] = function(item)
        local source = item.pass.sources[1]
        if source then
          vim.cmd.wincmd("p")
          vim.cmd(("edit +%d %s"):format(source.line, vim.fn.fnameescape(source.path)))
        end
      end,
    })
  end)
end

return M
